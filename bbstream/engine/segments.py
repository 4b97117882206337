"""Sums a batch of events into *segments*: one row for each key between two of its reports.

Polars does the summing, so Python runs once for each key and report, and never for each event.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
import polars as pl

from bbstream.engine.counts import Key
from bbstream.engine.numbering import FEW_ROWS, keys_in
from bbstream.engine.weighing import Weighing, weighed_by
from bbstream.events.model import Events, key_columns, keys_of
from bbstream.events.outcomes import by_outcome, outcome_column, sums_by_outcome
from bbstream.spec.model import EveryEvents, Spec

# A segment has a key, events, successes, failures, the newest event time, the row that triggers its
# report (or None), and what to add to the `Weighing` (or None).
Segment = tuple[Key, int, float, float, int, int | None, Any]

_MANY_KEYS = 5_000
_PART_ROWS = 50_000  # about as many rows as can be summed and sorted within the CPU cache
# How many rows, and how many frames, of subtotals may collect before they are summed again.
_LOOSE_ROWS = 20_000
_MOST_FRAMES = 100
# The most rows of subtotals to hold, and the lower cap when a key has many (as under `cluster`),
# where holding more saves little time.
_MOST_ROWS, _MOST_SPLIT_ROWS = 2_000_000, 500_000
# Adding "" copies text into one buffer, so that the input's larger buffers can be freed.
_OWN_TEXT = pl.col(pl.String) + ""


def event_count(frame: pl.DataFrame) -> pl.Expr:
    """Counts a group's events: one per row, or the `events` column of rows already summed."""
    return (pl.col("events").sum() if "events" in frame else pl.len()).alias("events")


def split_outcomes(
    spec: Spec, events: Events, *, is_live: bool
) -> tuple[Events, pl.DataFrame | None]:
    """Split each event into a row for each named outcome. Where sums can replace those rows, also
    return the sums. They are made from the unsplit rows, so the events are grouped only once."""
    is_ordered = is_live or isinstance(spec.emit, EveryEvents)
    needs_times = spec.is_timed and not spec.window
    split = by_outcome(spec, events, in_order=is_ordered)
    if is_ordered or needs_times or spec.has_memory:
        return split, None
    by = ["enters", "leaves"] if spec.window else [*weighed_by(spec)]
    return split, sums_by_outcome(spec, events.accepted, by)


def segments(
    spec: Spec,
    accepted: pl.DataFrame,
    events_so_far: Callable[[Key], int],
    weighing: Weighing | None,
) -> Iterator[Segment]:
    """The batch's segments, in the order that their reports fall due."""
    columns, additions = key_columns(spec), None
    is_plain = not (spec.is_timed or weighing is not None or isinstance(spec.emit, EveryEvents))
    if is_plain and accepted.height <= FEW_ROWS and "events" not in accepted:
        return _few_segments(accepted, columns)
    if spec.emit == EveryEvents(1):
        marked = summed = accepted.rename({"row": "due"})
    else:
        marked = accepted
        summed = _sum(accepted, columns, spec)
        if isinstance(spec.emit, EveryEvents):
            before = pl.Series("before", map(events_so_far, keys_of(summed, columns)), pl.Int64)
            if (before % spec.emit.count + summed["events"] >= spec.emit.count).any():
                marked = _mark_due(spec, accepted, summed.with_columns(before), spec.emit.count)
                # One event may set off a report for each of its named outcomes.
                order = ["due", *([outcome_column(spec)] if spec.outcomes else [])]
                summed = _sum(marked, ["due", *columns], spec).sort(order, nulls_last=True)
        elif summed.height > _MANY_KEYS:
            summed = summed.sort(columns)  # creating keys in report order helps the CPU cache

    if weighing is not None and accepted.height:
        additions = _additions(spec, marked, summed, weighing)

    def column(name: str, default: int | None) -> Iterable[Any]:
        return summed[name].to_list() if name in summed else repeat(default, summed.height)

    return zip(
        keys_of(summed, columns),
        column("events", 1),
        column("successes", 0),
        column("failures", 0),
        column("time", 0),
        column("due", None),
        additions or repeat(None, summed.height),
        strict=True,
    )


def _few_segments(accepted: pl.DataFrame, columns: list[str]) -> Iterator[Segment]:
    keys, places = keys_in(accepted, columns)
    sums = np.zeros((3, len(keys)), np.int64)
    for own, added in zip(sums, (1, accepted["successes"], accepted["failures"]), strict=True):
        np.add.at(own, places, np.asarray(added, np.int64))
    events, successes, failures = sums.tolist()
    return zip(keys, events, successes, failures, repeat(0), repeat(None), repeat(None))


def _additions(
    spec: Spec, rows: pl.DataFrame, summed: pl.DataFrame, weighing: Weighing
) -> Sequence[Any]:
    """What each segment in `summed` adds to the strata or clusters of its key."""
    if rows is summed:
        return weighing.cut(rows, np.arange(rows.height))
    by = [*key_columns(spec), *(["due"] if "due" in summed else [])]
    parts = _sum(rows, [*by, *weighed_by(spec)], spec)
    if not by:
        return weighing.cut(parts, np.zeros(1, np.int64))
    parts = parts.join(summed.select(by).with_row_index("segment"), on=by, nulls_equal=True)
    parts = parts.sort("segment")
    return weighing.cut(parts, parts["segment"].is_first_distinct().arg_true().to_numpy())


def lives(
    spec: Spec, accepted: pl.DataFrame, newest_of: Callable[[Key], int | None]
) -> Iterator[tuple[Iterable[Key], pl.DataFrame]]:
    """Cut a batch wherever a key comes back after it should have been forgotten.

    Each part comes with the keys to forget before it is counted.
    """
    columns = key_columns(spec)
    if not isinstance(spec.emit, EveryEvents):
        accepted = accepted.sort("reached", maintain_order=True)
    rows = accepted.with_columns(all_keys=True)  # a column to group by even if the spec has no key
    by = [*columns, "all_keys"]
    keys = rows.select(by).unique()
    keys = keys.with_columns(
        before=pl.Series(map(newest_of, keys_of(keys, columns)), dtype=pl.Int64)
    )
    rows = rows.join(keys, on=by, nulls_equal=True, maintain_order="left")
    newest = pl.max_horizontal(pl.col("time").cum_max().shift().over(by), "before")
    rows = rows.with_columns(life=(pl.col("reached") - newest > spec.forget).fill_null(False))
    rows = rows.with_columns(pl.col("life").cum_sum().over(by)).drop("before")
    for (life,), part in sorted(rows.partition_by("life", as_dict=True).items()):
        returning = part.select(by).unique(maintain_order=True)
        yield (keys_of(returning, columns) if life else ()), part


class Subtotals:
    """Sums several batches together, for when no report can fall due between them.

    With many keys, summing one batch alone saves little, as it has nearly as many keys as events.
    """

    def __init__(self, spec: Spec) -> None:
        self._columns = key_columns(spec)
        self._by = [
            *self._columns,
            *(["enters", "leaves"] if spec.window else []),
            *weighed_by(spec),
        ]
        # Under `forget`, sum each `forget after` period separately. A gap long enough to forget a
        # key can't fit inside one period, so summing never hides such a gap.
        self._slice = None if spec.window else spec.forget
        self._sum = partial(_sum, by=[*self._by, *(["slice"] if self._slice else [])], spec=spec)
        self._splits_keys = bool(self._slice or weighed_by(spec))
        self._clear()

    def _clear(self) -> None:
        self._frames: list[pl.DataFrame] = []
        self._hashes = np.empty(0, np.uint64)  # the sorted hashes of the distinct `_by` values
        self._hashed = 0  # how many of `_frames` are in `_hashes`

    @property
    def rows(self) -> int:
        """How many rows of sums are held, which is at least the number of keys."""
        return sum(map(len, self._frames))

    @property
    def fewest_keys(self) -> int:
        """A lower bound on the number of distinct keys in the sums."""
        return 0 if self._splits_keys else max(map(len, self._frames), default=0)

    def fits(self, room: int) -> bool:
        """Whether it is safe to keep deferring: there are few rows, and at most `room` keys."""
        if self.rows > (_MOST_SPLIT_ROWS if self._splits_keys else _MOST_ROWS):
            return False
        return self.rows <= room or self._count_distinct() <= room

    def add(self, accepted: pl.DataFrame) -> None:
        self._frames.append(self._summed(accepted))
        spare = self.rows - _LOOSE_ROWS
        # Summing again is worth its time only if it would leave under a third of the rows.
        would_shrink = spare > 3 * self._frames[0].height and spare > 3 * self._count_distinct()
        if would_shrink or len(self._frames) > _MOST_FRAMES:
            self._frames = [pl.concat(map(self._summed, self.take_parts()))]

    def take(self) -> pl.DataFrame:
        rows = pl.concat(self._frames)
        self._clear()
        return rows

    def take_parts(self) -> Iterator[pl.DataFrame]:
        """The rows, cut into ranges of keys, so that summing them takes far less time and memory.

        Under `forget` the rows aren't cut, as keys must be forgotten in a fixed order.
        """
        if not self._frames:
            return
        rows = self.take()
        count = rows.height // _PART_ROWS
        if count < 2 or self._slice or not self._columns:
            yield rows
            return
        # The cuts are quantiles of a sample of the first field. That field is read a chunk at a
        # time, or Polars would copy the whole of it.
        chunks = [chunk.fill_null("") for chunk in rows[self._columns[0]].get_chunks()]
        sample = pl.concat(chunk.gather_every(1 + _PART_ROWS // 100) for chunk in chunks).sort()
        step = len(sample) // count
        places = np.concatenate(list(map(sample[step : step * count : step].search_sorted, chunks)))
        for place in np.flatnonzero(np.bincount(places)):
            yield rows.filter(places == place).with_columns(_OWN_TEXT)

    def _count_distinct(self) -> int:
        """How many rows would be left if they were summed across all time.

        Hashes are far quicker to count than text. Among a million, two clash once in 10⁷ runs.
        """
        if not self._by:
            return 1
        if new := self._frames[self._hashed :]:
            added = np.sort(pl.concat(new).select(self._by).hash_rows().to_numpy())
            hashes = np.concatenate([self._hashes, added])
            hashes.sort(kind="stable")  # a stable sort just merges the two sorted runs
            self._hashes = hashes[np.append(True, hashes[1:] != hashes[:-1])[: len(hashes)]]
            self._hashed = len(self._frames)
        return len(self._hashes)

    def _summed(self, rows: pl.DataFrame) -> pl.DataFrame:
        if self._slice:
            rows = rows.with_columns(slice=pl.col("time") // self._slice)
        summed = self._sum(rows).drop("slice", strict=False)
        return summed.with_columns(_OWN_TEXT, pl.col("events").cast(pl.Int64))


def _sum(frame: pl.DataFrame, by: list[str], spec: Spec) -> pl.DataFrame:
    outcomes, time = pl.col("successes", "failures"), pl.col("time")
    if spec.halflife is None:
        sums = [outcomes.cast(pl.Int64).sum()]
    else:
        sums = [(outcomes * pl.lit(2.0).pow((time - time.max()) / spec.halflife)).sum()]
    if spec.is_timed and not spec.window:
        sums += [time.max(), *([pl.col("reached").min()] if spec.forget else [])]
    return (frame.group_by(by).agg if by else frame.select)(event_count(frame), *sums)


def _mark_due(spec: Spec, accepted: pl.DataFrame, keys: pl.DataFrame, every: int) -> pl.DataFrame:
    """Add the column `due`: the next input row that triggers a report of this event's key, or of an
    arm that is compared with it."""
    columns = key_columns(spec)
    together = columns[:-1] if spec.compare else columns
    ordinal = pl.int_range(1, pl.len() + 1)
    if columns:
        before = keys.select(*columns, "before")
        accepted = accepted.join(before, on=columns, nulls_equal=True, maintain_order="left")
        ordinal = ordinal.over(columns) + pl.col("before")
    else:
        ordinal += keys["before"][0]
    marked = accepted.with_columns(due=pl.when(ordinal % every == 0).then("row"))
    due = pl.col("due").backward_fill()
    return marked.with_columns(due.over(together) if together else due)
