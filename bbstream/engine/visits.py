"""Finds the few reports of a batch that can change an alert, so that Python sees only those."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain

import numpy as np

from bbstream.bayes.arrays import Bools, Ints
from bbstream.engine.counts import Forgotten
from bbstream.engine.numbering import numbered
from bbstream.engine.rows import Rows


class Visits:
    """Yields rows in order. After each, the caller says when that key needs its next visit.

    `wakes` marks the rows that may change an `ok` key, and `is_known` marks the `rows.keys` for
    which the alert has state. A key with neither is never visited. Any other is visited at its
    first row, and at its first after it is forgotten. `signs` returns the columns that decide the
    alert's next state, and is seldom called.
    """

    def __init__(
        self,
        rows: Rows,
        forgotten: Sequence[tuple[int, Forgotten]],
        wakes: Bools,
        is_known: Bools,
        signs: Callable[[], Sequence[Bools] | None],
    ) -> None:
        numbers, of_places = numbered(rows.keys)
        keys = of_places[rows.key_places]
        is_involved = np.zeros(len(numbers), bool)
        is_involved[of_places[is_known]] = is_involved[keys[wakes]] = True
        involved = np.flatnonzero(is_involved[keys])
        # A *position* indexes the involved rows sorted by key, so a key's rows are consecutive.
        ranks = np.sort(keys[involved] * len(rows) + involved)
        keys, self._rows = np.divmod(ranks, max(1, len(rows)))
        is_start = np.ones(len(ranks) + 1, bool)
        is_start[1:-1] = keys[1:] != keys[:-1]
        returns = [numbers[f.key] * len(rows) + row for row, f in forgotten if f.key in numbers]
        is_start[ranks.searchsorted(returns)] = True
        bounds = np.flatnonzero(is_start)
        starts, stops = bounds[:-1], bounds[1:]
        order = self._rows[starts].argsort()
        starts, stops = starts[order], stops[order]
        self._firsts = zip(
            self._rows[starts].tolist(), starts.tolist(), stops.tolist(), strict=True
        )
        self._later: list[tuple[int, int, int]] = []  # a heap of (row, position, stop) to revisit
        self._wakes, self._signs = wakes[self._rows].tobytes(), signs
        self._states = np.full(len(ranks), -1, np.int8)
        self._length, self._position, self._stop = len(rows), 0, 0

    def __iter__(self) -> Iterator[int]:
        later = self._later
        for first in chain(self._firsts, [(self._length, 0, 0)]):
            while later and later[0] < first:
                row, self._position, self._stop = heapq.heappop(later)
                yield row
            row, self._position, self._stop = first
            if row < self._length:
                yield row

    def again_at_next_row(self, state: int) -> None:
        self._go_to(self._position + 1, state)

    def again_when_woken(self, state: int) -> None:
        self._go_to(self._wakes.find(True, self._position + 1, self._stop), state)

    def again_when_signs_change(self, state: int) -> None:
        """Skip to the key's next row whose `signs` differ. Equal rows would change nothing."""
        position = self._position + 1
        if position < self._stop and self._changes is not None:
            position = self._changes.find(True, position, self._stop)
        self._go_to(position, state)

    def states(self) -> Ints:
        """For each row, the state given at its key's last visit, or else 0."""
        visited = np.flatnonzero(self._states >= 0)
        lengths = np.append(visited[1:], len(self._states))[: len(visited)] - visited
        states = np.zeros(self._length, np.intp)
        states[self._rows] = self._states[visited].repeat(lengths)
        return states

    def _go_to(self, position: int, state: int) -> None:
        self._states[self._position] = state
        if 0 <= position < self._stop:
            heapq.heappush(self._later, (self._rows.item(position), position, self._stop))

    @cached_property
    def _changes(self) -> bytes | None:
        if (signs := self._signs()) is None:
            return None
        changes = np.zeros(len(self._rows), bool)
        for sign in signs:
            changes[1:] |= np.diff(sign[self._rows])
        return changes.tobytes()
