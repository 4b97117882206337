"""The keys that have windows to report, and the quiet keys that `forget` has yet to drop."""

from collections import OrderedDict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice, takewhile

import numpy as np

from bbstream.bayes.arrays import Ints
from bbstream.engine.counts import FAR_FUTURE, Key
from bbstream.engine.numbering import ABSENT, KeyNumbers
from bbstream.engine.protocols import ChangeTracker, Entry

_UNRANKED = -1


class HeldKeys:
    """Numbers the keys that have windows to report, from their first event until `let_go`. A number
    is freed only at `mark_saved`, as it is needed to delete the key's saved entries."""

    def __init__(self, *, has_arms: bool) -> None:
        self._has_arms = has_arms
        self._arms: dict[Key, set[Key]] = {}
        self._leaving: set[Key] = set()  # keys dropped by `let_go` whose numbers aren't yet freed
        self._is_held = np.zeros(0, bool)
        # Sorting text is slow, so cache each key's position from the last sort.
        self._ranks = np.zeros(0, np.intp)
        self._ranked = np.zeros(0, np.intp)
        self.last_pane = np.zeros(0, np.int64)
        # If the key's newest events came late, the first still-open window that counted them.
        self.late_entry = np.zeros(0, np.int64)
        # `is_kept` marks keys whose last window or spans have events, or that `gone quiet` watches.
        # `reported` is the last window reported for the key, and `tallies` its counts.
        self.is_kept = np.zeros(0, bool)
        self.reported = np.zeros(0, np.int64)
        self.tallies = np.zeros((0, 3), np.int64)
        self.is_unsaved = np.zeros(0, bool)
        own = self._is_held, self._ranks, self.last_pane, self.late_entry
        self._numbers = KeyNumbers(*own, self.is_kept, self.reported, self.tallies, self.is_unsaved)

    def __len__(self) -> int:
        return len(self._numbers) - len(self._leaving)

    def __contains__(self, key: Key) -> bool:
        return key in self._numbers and key not in self._leaving

    def keys(self, numbers: Ints) -> list[Key]:
        return self._numbers.keys(numbers)

    def numbers(self, keys: Iterable[Key]) -> Ints:
        """The numbers of these keys, leaving out any key that is not held."""
        numbers = self._numbers.find(keys)
        numbers = numbers.compress(numbers != ABSENT)
        return numbers.compress(self._is_held[numbers])

    def kept(self) -> Ints:
        return np.flatnonzero(self.is_kept)

    def arms_of(self, key: Key) -> Collection[Key]:
        return self._arms.get(key[:-1], ())

    def in_order(self, numbers: Ints) -> Ints:
        """Sort keys as text, as None and str don't compare. A group's arms end up adjacent."""
        numbers = numbers[self._ranks[numbers].argsort()]
        if len(numbers) and self._ranks[numbers[0]] == _UNRANKED:
            texts = list(map(str, self.keys(numbers)))
            numbers = numbers[sorted(range(len(texts)), key=texts.__getitem__)]
            self._ranks[self._ranked] = _UNRANKED
            self._ranks[numbers], self._ranked = np.arange(len(numbers)), numbers
        return numbers

    def hold(self, keys: Sequence[Key]) -> Ints:
        """Start to hold any of the keys that are new, and return all their numbers."""
        numbers = self._numbers.give(keys)
        if len(new := numbers[~self._is_held[numbers]]):
            self._is_held[new], self._ranks[new] = True, _UNRANKED
            self.last_pane[new] = self.late_entry[new] = -FAR_FUTURE
            self._leaving.difference_update(added := self.keys(new))
            for key in added if self._has_arms else ():
                self._arms.setdefault(key[:-1], set()).add(key)
        return numbers

    def let_go(self, numbers: Ints, closed: int) -> None:
        """Drop these keys' last reports. Drop the keys too, unless they have counts waiting for a
        window after `closed`."""
        self.is_unsaved[numbers] |= self.is_kept[numbers]
        self.is_kept[numbers] = False
        numbers = numbers[self.last_pane[numbers] <= closed]
        self._is_held[numbers] = False
        self._leaving.update(gone := self.keys(numbers))
        for key in gone if self._has_arms else ():
            self._arms[key[:-1]].remove(key)
            if not self._arms[key[:-1]]:
                del self._arms[key[:-1]]

    def mark_saved(self) -> None:
        for key in self._leaving:
            self._numbers.free(key)
        self._leaving, self.is_unsaved[:] = set(), False


class IdleKeys(ChangeTracker[Key]):
    """Records each quiet key's first empty window, oldest first, so `forget` can expire it."""

    kinds: tuple[str, ...] = ("idle",)

    def __init__(self) -> None:
        self._since: OrderedDict[Key, int] = OrderedDict()
        self._unsaved = set()

    def __iter__(self) -> Iterator[Key]:
        return iter(self._since)

    def __len__(self) -> int:
        return len(self._since)

    def oldest(self) -> tuple[Key, int] | None:
        return next(iter(self._since.items()), None)

    def through(self, window: int, most: int) -> list[Key]:
        """Up to `most` of the keys that have been quiet since this window or an earlier one."""
        oldest = islice(self._since.items(), most)
        return [key for key, _ in takewhile(lambda each: each[1] <= window, oldest)]

    def add(self, key: Key, window: int) -> None:
        """Add keys in the order of their windows, or else call `sort` afterwards."""
        if key not in self._since:
            self._since[key] = window
            self._unsaved.add(key)

    def sort(self) -> None:
        self._since = OrderedDict(sorted(self._since.items(), key=lambda x: (x[1], str(x[0]))))

    def drop(self, key: Key) -> None:
        if self._since.pop(key, None) is not None:
            self._unsaved.add(key)

    def entries(self, keys: Collection[Key] | None = None) -> Iterator[Entry]:
        chosen = self._since if keys is None else (key for key in keys if key in self._since)
        return map(self._entry, chosen)

    def restore(self, entries: Iterable[Entry]) -> None:
        self._since.update((tuple(fields), window) for (_, fields), window in entries)
        self.sort()

    def _entry(self, key: Key) -> Entry:
        return ("idle", key), self._since.get(key)
