"""Turns batches of events into the rows of a tally."""

import math
from dataclasses import replace

import numpy as np
import polars as pl

from bbstream.bayes.arrays import Floats, Ints
from bbstream.causes.tally import Layout
from bbstream.engine import Engine
from bbstream.events.model import NO_STAMP, Events
from bbstream.events.outcomes import by_outcome
from bbstream.spec.model import Spec

_SLOTS = 2**17  # Keys are told apart by a hash. Two that share a slot share one key's room.
_FEWEST_SUMS = 300  # of one key, that are kept however little room there is


class Trials:
    """Rows are dated in whole `width`s from `origin`. An event with no time is dated `now`."""

    def __init__(self, spec: Spec, width: int, origin: int = 0, *, is_live: bool = False) -> None:
        self._spec, self._width, self._origin = spec, width, origin
        self.layout = Layout.of(spec)
        self._random = np.random.default_rng(0)
        self._rises: list[pl.DataFrame] = []
        self._counters: Engine | None = None  # turns samples of counters into their rises
        if spec.is_cumulative:
            plain = replace(spec, window=None, halflife=None, emit=None, report=(), alerts=())
            self._counters = Engine(plain, is_live=is_live)
            self._counters.on_trials = self._rises.append

    def of(self, events: Events, now: int, room: float = math.inf) -> list[pl.DataFrame]:
        """If there would be more rows than the `room`, they are a sample of about that many."""
        events = by_outcome(self._spec, events, in_order=self._counters is not None)
        if events.accepted.height > room and not (self._spec.counts or self._spec.weight):
            places, weights = self._sample(events.accepted, room)
            events = replace(events, accepted=events.accepted[places])
            return [self._rows(_with_slices(events), events.times(), now, weights)]
        # A record that stands for many events may be all that there is of its cell, so such
        # records are all read, and then sampled by their size.
        return [self._within(rows, room) for rows in self._whole(events, now)]

    def finish(self, now: int) -> list[pl.DataFrame]:
        """The rows that had to wait for the end of a finite input."""
        if self._counters is not None:
            self._counters.finish()
        return self._risen(now)

    def _within(self, rows: pl.DataFrame, room: float) -> pl.DataFrame:
        if rows.height <= room:
            return rows
        layout = self.layout
        return layout.sampled(layout.summed([rows]), int(room), _FEWEST_SUMS, by_time=False)

    def _whole(self, events: Events, now: int) -> list[pl.DataFrame]:
        rows = _with_slices(events)
        if self._counters is None:
            return [self._rows(rows, events.times(), now)]
        self._counters.feed(replace(events, accepted=rows, engine_warnings={}), now)
        self._counters.mark_saved()  # or its list of changes would grow for ever
        return self._risen(now)

    def _risen(self, now: int) -> list[pl.DataFrame]:
        parts = [self._rows(rows, rows["at"].to_numpy(), now) for rows in self._rises]
        self._rises.clear()
        return parts

    def _sample(self, events: pl.DataFrame, room: float) -> tuple[Ints, Floats]:
        """The places of a sample of the events, and how many events each stands for.

        Half of the room is shared equally among the events, and half among the keys, so a small key
        beside huge ones is kept whole. The outcome and the slice play no part, so a key's sample is
        like lighter traffic with the same rates.
        """
        slots = np.zeros(events.height, np.intp)
        if self.layout.keys:
            slots = events[self.layout.keys].hash_rows().to_numpy().view(np.intp) & _SLOTS - 1
        sizes = np.bincount(slots)
        shares = 1 / events.height + 1 / (np.count_nonzero(sizes) * sizes[slots])
        chances = np.minimum(shares * room / 2, 1)
        places = np.flatnonzero(self._random.random(events.height) < chances)
        return places, 1 / chances[places]

    def _rows(
        self, events: pl.DataFrame, times: Ints, now: int, weights: Floats | None = None
    ) -> pl.DataFrame:
        """A live batch is often small, so this keeps clear of Polars's cost for each query."""
        times = np.where(times == NO_STAMP, now, times) - self._origin
        failures = events["failures"].to_numpy().astype(float)
        n = events["successes"].to_numpy() + failures
        return pl.DataFrame(
            {
                **{name: events[name] for name in (*self.layout.keys, *self.layout.fields)},
                "time": times // self._width * self._width + self._origin,
                "n": n,
                "failures": failures,
                "all_n": n if weights is None else n * weights,
                "all_failures": failures if weights is None else failures * weights,
            }
        )


def _with_slices(events: Events) -> pl.DataFrame:
    """The accepted rows, with their blame columns."""
    assert events.slices
    rows = events.accepted["row"].cast(pl.Int64).to_numpy()
    if (rows[1:] > rows[:-1]).all():
        return events.accepted.hstack(events.slices(rows))
    distinct, places = np.unique(rows, return_inverse=True)  # Named outcomes repeat a row.
    return events.accepted.hstack(events.slices(distinct)[places])
