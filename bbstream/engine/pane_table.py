"""A table of panes (changes in a key's counts at a window), sorted by window and then key."""

import numpy as np
from numpy.typing import NDArray

from bbstream.bayes.arrays import Bools, Ints
from bbstream.engine.counts import FAR_FUTURE
from bbstream.engine.rows import Tallies

# A row's *code* is a complex number: its pane is the real part, and its key's number the imaginary
# one. NumPy sorts and searches those by one part and then the other, which is the table's order.
# The two would not fit in one 64-bit integer.
_Codes = NDArray[np.complex128]
PaneRows = tuple[Ints, Ints, Tallies]  # panes, key numbers and counts


class PaneTable:
    def __init__(self) -> None:
        self._codes = np.zeros(0, np.complex128)
        self._counts = np.zeros((0, 3), np.int64)
        self._is_unsaved = np.zeros(0, bool)
        self._removed: list[_Codes] = []  # since the last save

    def __len__(self) -> int:
        return len(self._codes)

    @property
    def first(self) -> int:
        return int(self._codes[0].real) if len(self) else FAR_FUTURE

    @property
    def last(self) -> int:
        return int(self._codes[-1].real) if len(self) else -FAR_FUTURE

    def numbers(self, first: int, stop: int) -> Ints:
        """The key number of each row whose pane is from `first` up to `stop`."""
        return _parts(self._codes[slice(*self._codes.searchsorted((first, stop)))])[1]

    def rows(self, numbers: Ints | None = None) -> PaneRows:
        """The rows of all keys, or only of the keys with these numbers."""
        return self._rows(slice(None) if numbers is None else self._has(numbers, len(self)))

    def add(self, panes: Ints, numbers: Ints, counts: Tallies) -> None:
        """Add counts to these rows, and make those that are missing. A row may be listed twice."""
        if not len(panes):
            return
        order = np.lexsort((numbers, panes))
        codes = (panes + 1j * numbers)[order]
        is_first = np.ones(len(codes), bool)
        is_first[1:] = codes[1:] != codes[:-1]
        codes, counts = codes[is_first], np.add.reduceat(counts[order], np.flatnonzero(is_first))
        rows, is_new = self._find(codes)
        if is_new.any():
            rows += is_new.cumsum() - is_new  # shift each index by the new rows inserted before it
            self._make_room(rows[is_new])
            self._codes[rows] = codes
        self._counts[rows] += counts
        self._is_unsaved[rows] = True

    def pop(self, numbers: Ints, stop: int) -> PaneRows:
        """Remove these keys' rows before pane `stop`. Gaps are closed by moving the earlier rows
        down, so the cost doesn't depend on how many later ones there are."""
        end = int(self._codes.searchsorted(stop))
        is_taken = self._has(numbers, end)
        taken, left = np.flatnonzero(is_taken), np.flatnonzero(~is_taken)
        rows, columns = self._rows(taken), (self._codes, self._counts, self._is_unsaved)
        if len(taken):
            self._removed.append(self._codes[taken])
            for column in columns:
                column[len(taken) : end] = column.take(left, axis=0)
            rest = slice(len(taken), None)
            self._codes, self._counts = self._codes[rest], self._counts[rest]
            self._is_unsaved = self._is_unsaved[rest]
        return rows

    @property
    def unsaved(self) -> int:
        return int(np.count_nonzero(self._is_unsaved)) + sum(map(len, self._removed))

    def changed(self) -> PaneRows:
        return self._rows(self._is_unsaved)

    def removed(self) -> tuple[Ints, Ints]:
        """The panes and the key numbers of the rows that have gone, and have not come back."""
        codes = np.concatenate([self._codes[:0], *self._removed])
        return _parts(codes[self._find(codes)[1]])

    def mark_saved(self) -> None:
        self._removed, self._is_unsaved[:] = [], False

    def _make_room(self, rows: Ints) -> None:
        """Insert rows of zeros, which end up at the indexes `rows`."""
        is_old = np.ones(len(self) + len(rows), bool)
        is_old[rows] = False
        old, columns = is_old.nonzero()[0], (self._codes, self._counts, self._is_unsaved)
        longer = [np.zeros((len(is_old), *each.shape[1:]), each.dtype) for each in columns]
        for column, values in zip(longer, columns, strict=True):
            column[old] = values
        self._codes, self._counts, self._is_unsaved = longer

    def _find(self, codes: _Codes) -> tuple[Ints, Bools]:
        """Where each code is or would go, and whether it is absent."""
        rows = self._codes.searchsorted(codes)
        return rows, self._codes.searchsorted(codes, "right") == rows

    def _has(self, numbers: Ints, end: int) -> Bools:
        """For each row before `end`, whether its key's number is in `numbers`."""
        # The extra last flag stays false, and `clip` maps every higher key number to it.
        is_chosen = np.zeros(numbers.max(initial=0) + 2, bool)
        is_chosen[numbers] = True
        return is_chosen.take(self._codes[:end].imag.astype(np.intp), mode="clip")

    def _rows(self, rows: Ints | Bools | slice) -> PaneRows:
        return *_parts(self._codes[rows]), self._counts[rows]


def _parts(codes: _Codes) -> tuple[Ints, Ints]:
    return codes.real.astype(np.intp), codes.imag.astype(np.intp)
