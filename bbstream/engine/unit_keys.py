"""Numbers the keys, so that a unit's row can name its key in four bytes.

No number is used twice. So forgetting a key's number forgets its units too, with no need to find
them in the table.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import orjson
import polars as pl
from numpy.typing import NDArray

from bbstream.engine.counts import Key
from bbstream.engine.protocols import ChangeTracker, Entry
from bbstream.engine.unit_table import Hashes, distinct_rows, hashes_of
from bbstream.events.model import keys_of
from bbstream.events.records import Mask

_GONE = -1


class UnitKeys(ChangeTracker[Key]):
    def __init__(self, columns: list[str], group_width: int, outcome_index: int | None) -> None:
        """A key's first `group_width` fields are its `by` group, whose hash is the key's salt."""
        self._columns = columns
        self._group_width = group_width
        self._numbers: dict[Key, int] = {}
        self._keys: list[Key] = []
        self._arm_numbers: dict[Key, int] = {}
        # The number of each key's arm. A spare item at the end is what NO_KEY, -1, looks up.
        self._arms = np.full(1, _GONE, np.int32)
        self._salts = np.zeros(1, np.uint64)
        self._outcome_index = outcome_index
        self.outcome_numbers: dict[str | None, int] = {}
        self._outcomes = np.zeros(1, np.int32)
        self._unsaved = set()

    def __len__(self) -> int:
        return len(self._numbers)

    @property
    def most_arms(self) -> int:
        return len(self._arm_numbers)

    def last_seen(self) -> Iterator[tuple[Key, None]]:
        return ((key, None) for key in self._numbers)

    def numbers(self, frame: pl.DataFrame) -> NDArray[np.int32]:
        """The number of each row's key. A new key is given one."""
        rows = frame.select(*self._columns, all_keys=pl.repeat(True, pl.len()))
        firsts, own = distinct_rows(rows)
        return np.fromiter(map(self._number, keys_of(rows[firsts], self._columns)), np.int32)[own]

    def columns(self, numbers: Any) -> list[pl.Series]:
        distinct, places = np.unique(numbers, return_inverse=True)
        keys = [self._keys[number] for number in distinct.tolist()]
        return [
            pl.Series(name, [key[at] for key in keys], pl.String).gather(places)
            for at, name in enumerate(self._columns)
        ]

    def arms(self, numbers: Any) -> NDArray[np.int32]:
        arms: NDArray[np.int32] = self._arms[numbers]
        return arms

    def outcomes(self, numbers: Any) -> NDArray[np.int32]:
        """The number of each key's named outcome, or 0 if it has none."""
        outcomes: NDArray[np.int32] = self._outcomes[numbers]
        return outcomes

    def salts(self, numbers: Any) -> Hashes:
        """A hash of each key's `by` group, or 0 if the key is not known."""
        salts: Hashes = self._salts[numbers]
        return salts

    def is_known(self, numbers: Any) -> Mask:
        is_known: Mask = self.arms(numbers) != _GONE
        return is_known

    def precedes(self, one: int, other: int) -> bool:
        """Whether one key comes before the other in Polars' sort order, which puts null first."""
        ranks = [[(text is not None, text or "") for text in self._keys[n]] for n in (one, other)]
        return ranks[0] < ranks[1]

    def forget(self, key: Key) -> None:
        if (number := self._numbers.pop(key, None)) is not None:
            self._arms[number], self._salts[number], self._keys[number] = _GONE, 0, ()
            self._unsaved.add(key)

    def entries(self) -> Iterator[Entry]:
        return map(self._entry, self._numbers)

    def restore(self, numbers: Mapping[Key, int], highest: int) -> None:
        self._keys = [()] * (max((highest, *numbers.values())) + 1)
        self._arms = np.full(len(self._keys) + 1, _GONE, np.int32)
        self._salts = np.zeros(len(self._arms), np.uint64)
        self._outcomes = np.zeros(len(self._arms), np.int32)
        for key, number in numbers.items():
            self._put(key, number)

    def _number(self, key: Key) -> int:
        if key not in self._numbers:
            self._keys.append(key)
            if len(self._keys) == len(self._arms):
                self._arms = np.pad(self._arms, (0, len(self._arms)), constant_values=_GONE)
                self._salts = np.pad(self._salts, (0, len(self._salts)))
                self._outcomes = np.pad(self._outcomes, (0, len(self._outcomes)))
            self._put(key, len(self._keys) - 1)
            self._unsaved.add(key)
        return self._numbers[key]

    def _put(self, key: Key, number: int) -> None:
        self._numbers[key], self._keys[number] = number, key
        self._arms[number] = self._arm_numbers.setdefault(key[-1:], len(self._arm_numbers))
        if self._outcome_index is not None:
            known = self.outcome_numbers
            self._outcomes[number] = known.setdefault(key[self._outcome_index], len(known))
        if self._group_width:  # saved hashes depend on this formula, so it must never change
            self._salts[number] = int(hashes_of([orjson.dumps(key[: self._group_width])])[0, 0]) | 1

    def _entry(self, key: Key) -> Entry:
        return ("unit_key", key), self._numbers.get(key)
