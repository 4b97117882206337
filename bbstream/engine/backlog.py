"""Holds counts in arrays until their windows close, so that no Python code runs for each row."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bbstream.bayes.arrays import Ints
from bbstream.engine.counts import FAR_FUTURE

_LOOSE_ROWS = 1_000_000  # growth allowed before rows with the same key and windows are summed


class Waiting(NamedTuple):
    """Rows of counts. Each is in the windows from `enters` up to `leaves`."""

    table: NDArray[np.int64]  # one array row per field: enters, leaves, key number and three counts

    @property
    def enters(self) -> Ints:
        return self._column(0)

    @property
    def leaves(self) -> Ints:
        return self._column(1)

    @property
    def key_numbers(self) -> Ints:
        return self._column(2)

    @property
    def counts(self) -> NDArray[np.int64]:
        """The columns of events, successes and failures."""
        return self.table[3:]

    def where(self, rows: NDArray[np.bool_]) -> "Waiting":
        return Waiting(self.table[:, rows])

    def summed(self) -> "Waiting":
        """One row for each key and run of windows, in order of `enters`."""
        if self.table.shape[1] < 2:
            return self
        table = self.table.take(np.lexsort(self.table[2::-1]), axis=1)
        is_first = np.ones(table.shape[1], bool)
        is_first[1:] = (table[:3, 1:] != table[:3, :-1]).any(axis=0)
        firsts = np.flatnonzero(is_first)
        sums = np.add.reduceat(table[3:], firsts, axis=1)
        return Waiting(np.concatenate([table[:3, firsts], sums]))

    def _column(self, place: int) -> Ints:
        column: Ints = self.table[place]
        return column


class Backlog:
    """Counts that wait for their windows to close. Rows leave in order of their first window."""

    def __init__(self) -> None:
        self._clear()

    def _clear(self) -> None:
        self.first = FAR_FUTURE  # the earliest `enters`
        self.last = -FAR_FUTURE  # the latest `leaves`
        self._tables: list[NDArray[np.int64]] = []
        self._rows = self._summed_rows = 0
        self._is_sorted = True

    def __len__(self) -> int:
        return self._rows

    def add(self, rows: Waiting) -> None:
        """The backlog keeps `rows.table` without copying it, so don't change it afterwards."""
        self.first = min(self.first, int(rows.enters.min()))
        self.last = max(self.last, int(rows.leaves.max()))
        self._tables.append(rows.table)
        self._rows, self._is_sorted = self._rows + len(rows.enters), False
        if self._rows > 2 * self._summed_rows + _LOOSE_ROWS:
            self._keep(Waiting(np.concatenate(self._tables, axis=1)).summed().table)
            self._summed_rows = self._rows

    def numbers(self, first: int, stop: int) -> Ints:
        """The key number of each row whose first window is from `first` up to `stop`."""
        if stop <= self.first:
            return np.zeros(0, np.intp)
        rows = self._sorted()
        return rows.key_numbers[slice(*rows.enters.searchsorted((first, stop)))]

    def pop(self, stop: int) -> Waiting:
        """Remove and return the rows whose first window is before `stop`. There must be some."""
        rows = self._sorted()
        taken, left = np.split(rows.table, [rows.enters.searchsorted(stop)], axis=1)
        if left.size:
            self._keep(left)
        else:
            self._clear()
        return Waiting(taken)

    def _sorted(self) -> Waiting:
        if not self._is_sorted:
            table = np.concatenate(self._tables, axis=1)
            self._tables = []
            if (table[0, 1:] < table[0, :-1]).any():
                table = table.take(table[0].argsort(kind="stable"), axis=1)
            self._keep(table)
        return Waiting(self._tables[0])

    def _keep(self, table: NDArray[np.int64]) -> None:
        self._tables, self._rows, self._is_sorted = [table], table.shape[1], True
        self.first = int(table[0, 0])
