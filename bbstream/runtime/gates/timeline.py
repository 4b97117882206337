"""One key's counts over time, in a bounded number of buckets.

Buckets widen with age, because a gate looks back from the present. A bucket's width is a power of
two, and it starts at a multiple of that width. So buckets only ever merge, and the result doesn't
depend on the order or the batches in which the counts came.
"""

from typing import Any, Self

import numpy as np

from bbstream.bayes.arrays import Floats
from bbstream.engine import Key

# The columns of a table of buckets. Times are in ticks, whose length `Traffic` chooses. BROKEN
# counts records that were rejected whole under `each`, and so may stand for several events.
START, WIDTH, SUCCESSES, FAILURES, REJECTED, BROKEN = range(6)
UNDATED = 2.0**52  # the start of the bucket for records with no time

_MOST_UNMERGED_TABLES, _MOST_UNMERGED_ROWS = 16, 200
# These limits keep an arm's saved entry well under the size limit of a Kafka message.
_MOST_STRATA, _STRATUM_RESOLUTION = 32, 16


class Timeline:
    """A table of buckets that widen with age, with about `resolution` buckets of each width."""

    __slots__ = ("_is_merged", "_resolution", "_tables")

    def __init__(self, resolution: int) -> None:
        self._resolution = resolution
        self._tables: list[Floats] = []
        self._is_merged = False

    def add(self, table: Floats) -> None:
        self._tables.append(table)
        self._is_merged = False
        if len(self._tables) > _MOST_UNMERGED_TABLES or len(table) > _MOST_UNMERGED_ROWS:
            self.buckets()

    def buckets(self) -> Floats:
        """The buckets in order of time. The table never changes, so any thread may keep it."""
        if not self._is_merged:
            table = np.concatenate(self._tables)
            is_dated = table[:, START] < UNDATED
            newest = table[is_dated, START].max(initial=-UNDATED)
            starts = table[:, START]
            # A bucket of width w doubles while it is `resolution` or more slots of width 2w behind
            # the newest bucket. `frexp` finds all but the last doubling from the bucket's age. The
            # last depends on where the slots' edges fall, so `behind` counts the slots exactly.
            _, powers = np.frexp(np.maximum(newest - starts, 0) / (2 * self._resolution))
            widths = np.maximum(table[:, WIDTH], np.ldexp(1.0, powers))
            behind = np.floor(newest / (2 * widths)) - np.floor(starts / (2 * widths))
            table[:, WIDTH] = np.where(behind >= self._resolution, 2 * widths, widths)
            self._tables, self._is_merged = [_merged(table)], True
        return self._tables[0]


class StratumTimelines:
    """One arm's timeline in each stratum of `stratify by`, or none if there are too many strata."""

    def __init__(self) -> None:
        self.is_full = False
        self._timelines: dict[Key, Timeline] = {}

    def add(self, stratum: Key, table: Floats) -> None:
        if not self.is_full:
            self._timelines.setdefault(stratum, Timeline(_STRATUM_RESOLUTION)).add(table)
        if len(self._timelines) > _MOST_STRATA:
            self.is_full, self._timelines = True, {}

    def buckets(self) -> dict[Key, Floats]:
        return {stratum: each.buckets() for stratum, each in self._timelines.items()}

    def saved(self) -> list[Any] | None:
        tables = sorted(self.buckets().items(), key=lambda each: str(each[0]))
        return None if self.is_full else [(stratum, table.tolist()) for stratum, table in tables]

    @classmethod
    def restored(cls, saved: list[Any] | None) -> Self:
        own = cls()
        own.is_full = saved is None
        for stratum, rows in saved or ():
            own.add(tuple(stratum), np.array(rows, float))
        return own


def _merged(table: Floats) -> Floats:
    """Move each bucket's start to a multiple of its width, and add up those that then coincide."""
    widths = table[:, WIDTH]
    starts = np.floor(table[:, START] / widths) * widths
    # Aligned buckets never share a midpoint, so twice the midpoint is a whole-number id for each.
    names = 2 * starts.astype(np.int64) + widths.astype(np.int64)
    _, firsts, index = np.unique(names, return_index=True, return_inverse=True)
    sums = (np.bincount(index, column, len(firsts)) for column in table[:, SUCCESSES:].T)
    return np.column_stack([starts[firsts], widths[firsts], *sums])
