"""Limits how many events a live pipeline counts by slice.

Each batch adds to an allowance of events, the *room*, and unused room is saved. So a pipeline
counts everything unless it keeps getting large batches, because it is busy or behind. Then it
counts a sample. Within one key and batch all events have the same chance, so the sample is like
lighter traffic with the same rates.
"""

import numpy as np
import polars as pl

from bbstream.bayes.arrays import Bools, Floats, Ints
from bbstream.causes.tally import Layout

# A batch's allowance is 24,000 units of work. Each event costs 3, plus 1 for each blame field.
_READS_A_BATCH, _READS_AN_EVENT = 24_000, 3
_MOST_SPARE = 40_000  # the most events of unused allowance that are saved up for a large batch
# The *reserve* is a second allowance of events, only for keys whose failure rate is rising. These
# are its largest size, and the share of it that one batch may use.
_MOST_RESERVE, _RESERVE_A_BATCH = 60_000, 1 / 5
_WORSE = 3  # a key is getting worse if its failures are this many standard deviations over usual
_FADING = 0.98  # each sampled batch multiplies a key's usual counts by this, so old ones fade
_SLOTS = 2**15  # Keys are hashed into this many slots. Keys that collide are sampled as one key.
_FEWEST_SUMS = 300  # `thinned` never cuts a key below this many rows, whatever the allowance


class Sampler:
    """Samples batches over the allowance. Call `choose` or `thinned` just once for each batch."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._earned = _READS_A_BATCH // (_READS_AN_EVENT + len(layout.fields))
        self._spare, self._reserve = _MOST_SPARE, _MOST_RESERVE
        self._random = np.random.default_rng(0)
        self._usual = np.zeros((2, 1))  # usual events and failures by key hash, when sampling

    def choose(self, events: pl.DataFrame) -> tuple[Ints, Floats] | None:
        """The sampled events' indexes, and how many events each stands for. None if all can count.

        Half of the allowance is shared equally among events and half among keys, so a small key
        beside huge ones is kept whole. Keys that are getting worse also share in the reserve.
        """
        if (room := self._take_room(events.height)) == events.height:
            return None
        slots = np.zeros(events.height, np.intp)
        if self._layout.keys:
            slots = events[self._layout.keys].hash_rows().to_numpy().view(np.intp) % _SLOTS
        sizes = np.bincount(slots, minlength=_SLOTS)
        failures = np.bincount(slots[events["failures"].to_numpy() > 0], minlength=_SLOTS)
        shares = room / 2 * (sizes / events.height + (sizes > 0) / np.count_nonzero(sizes))
        if (is_worse := self._is_worse(sizes, failures)).any():
            extra = np.minimum(self._reserve * _RESERVE_A_BATCH / is_worse.sum(), sizes) * is_worse
            shares += extra
            self._reserve -= int(extra.sum())
        chances = np.minimum(shares / np.maximum(sizes, 1), 1)[slots]
        sampled = np.flatnonzero(self._random.random(events.height) < chances)
        return sampled, 1 / chances[sampled]

    def thinned(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Samples rows of counts, favouring large ones. This is for records that each stand for
        many events, where dropping a record at random could lose a whole slice."""
        if (room := self._take_room(rows.height)) == rows.height:
            return rows
        return self._layout.sampled(self._layout.summed([rows]), room, _FEWEST_SUMS, by_time=False)

    def _take_room(self, wanted: int) -> int:
        """Returns how many of the `wanted` events may be counted, and deducts them. First it adds
        this batch's allowance, of which up to a quarter refills the reserve."""
        saved = min(self._earned // 4, _MOST_RESERVE - self._reserve)
        self._reserve += saved
        self._spare = min(self._spare + self._earned - saved, _MOST_SPARE)
        taken = min(wanted, self._spare)
        self._spare -= taken
        return taken

    def _is_worse(self, sizes: Ints, failures: Ints) -> Bools:
        """Which keys, by hash, fail far more often than in earlier sampled batches."""
        usual_n, usual_failures = self._usual
        self._usual = self._usual * _FADING + (sizes, failures)
        expected = sizes * (usual_failures + 0.5) / (usual_n + 1)
        is_worse: Bools = failures > expected + _WORSE * np.sqrt(expected) + 1
        return is_worse
