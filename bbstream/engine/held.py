"""The keys that windows hold. Each has a number, which is its row in every array here."""

from collections.abc import Collection, Iterable, Sequence
from itertools import repeat

import numpy as np

from bbstream.bayes.arrays import Ints
from bbstream.engine.backlog import NEVER
from bbstream.engine.counts import Key

_NONE = -1


class HeldKeys:
    """A key is held from its first event until `let_go`. It keeps its number until `mark_saved`,
    since the removal of its entries is still to be saved."""

    def __init__(self, *, has_arms: bool) -> None:
        self._has_arms = has_arms
        self._numbers: dict[Key, int] = {}
        self._leaving: dict[Key, int] = {}
        self._free: list[int] = []
        self._arms: dict[Key, set[Key]] = {}
        self._keys = np.zeros(0, object)
        self._ranks = np.zeros(0, np.intp)  # its place among the keys that were last sorted
        self._ranked = np.zeros(0, np.intp)
        self.last_pane = np.zeros(0, np.int64)
        # If the key's newest step came late, the first window that was still open to it.
        self.late_entry = np.zeros(0, np.int64)
        # Its last reported window and its counts there, which `Windows` keeps and saves.
        self.reported = np.zeros(0, np.int64)
        self.tallies = np.zeros((0, 3), np.int64)
        self.is_unsaved = np.zeros(0, bool)

    def __len__(self) -> int:
        return len(self._numbers)

    def __contains__(self, key: Key) -> bool:
        return key in self._numbers

    def keys(self, numbers: Ints) -> list[Key]:
        return list(self._keys[numbers].tolist())

    def numbers(self, keys: Iterable[Key]) -> Ints:
        """The numbers of those of the keys that are held."""
        numbers = self._find(keys)
        return numbers.compress(numbers != _NONE)

    def arms_of(self, key: Key) -> Collection[Key]:
        return self._arms.get(key[:-1], ())

    def in_order(self, numbers: Ints) -> Ints:
        """Keys sort as text, since None and str don't compare. So arms stay together."""
        numbers = numbers[self._ranks[numbers].argsort()]
        if len(numbers) and self._ranks[numbers[0]] == _NONE:
            texts = list(map(str, self.keys(numbers)))
            numbers = numbers[sorted(range(len(texts)), key=texts.__getitem__)]
            self._ranks[self._ranked] = _NONE
            self._ranks[numbers], self._ranked = np.arange(len(numbers)), numbers
        return numbers

    def hold(self, keys: Sequence[Key]) -> Ints:
        """Return the keys' numbers. A key may be listed twice."""
        numbers = self._find(keys)
        if len(new := np.flatnonzero(numbers == _NONE)):
            numbers[new] = [self._number(keys[place]) for place in new.tolist()]
            self.last_pane[numbers[new]] = self.late_entry[numbers[new]] = -NEVER
            self._ranks[numbers[new]] = _NONE
        return numbers

    def let_go(self, numbers: Ints, closed: int) -> None:
        """Stop holding these keys, but for any that has a pane after the window that has closed."""
        for key in self.keys(numbers[self.last_pane[numbers] <= closed]):
            self._leaving[key] = self._numbers.pop(key)
            if self._has_arms:
                self._arms[key[:-1]].remove(key)
                if not self._arms[key[:-1]]:
                    del self._arms[key[:-1]]

    def mark_saved(self) -> None:
        for number in self._leaving.values():
            self._keys[number] = None
            self._free.append(number)
        self._leaving, self.is_unsaved[:] = {}, False

    def _find(self, keys: Iterable[Key]) -> Ints:
        return np.fromiter(map(self._numbers.get, keys, repeat(_NONE)), np.intp)

    def _number(self, key: Key) -> int:
        if (number := self._numbers.get(key, self._leaving.pop(key, None))) is None:
            if not self._free:
                self._grow()
            number = self._free.pop()
        self._numbers[key], self._keys[number] = number, key
        if self._has_arms:
            self._arms.setdefault(key[:-1], set()).add(key)
        return number

    def _grow(self) -> None:
        size = len(self._keys) * 5 // 4 + 8
        self._free = list(reversed(range(len(self._keys), size)))
        columns = self._keys, self.last_pane, self.late_entry, self.reported, self.tallies
        for column in (*columns, self._ranks, self.is_unsaved):
            column.resize((size, *column.shape[1:]), refcheck=False)
