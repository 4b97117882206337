"""Gives keys numbers, so that their rows can be handled on arrays."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from bbstream.bayes.arrays import Ints
from bbstream.engine.counts import Key
from bbstream.events.model import keys_of

FEW_ROWS = 1_000  # up to this many rows, plain Python is quicker than calling Polars
ABSENT = -1  # stands for the number of a key that has none


class KeyNumbers:
    """Gives each key a lasting number, which is its row in each of the tables.

    The tables grow in place, so no view of one may be held while a key is added. A number that was
    freed goes to a later key, with its rows as they were left.
    """

    def __init__(self, *tables: NDArray[Any]) -> None:
        self._numbers: dict[Key, int] = {}
        self._keys = np.zeros(0, object)
        self._tables = self._keys, *tables
        self._free: list[int] = []

    def __len__(self) -> int:
        return len(self._numbers)

    def __iter__(self) -> Iterator[Key]:
        return iter(self._numbers)

    def __contains__(self, key: Key) -> bool:
        return key in self._numbers

    def get(self, key: Key) -> int | None:
        return self._numbers.get(key)

    def keys(self, numbers: Ints) -> list[Key]:
        return list(self._keys[numbers].tolist())

    def find(self, keys: Iterable[Key]) -> Ints:
        """Each key's number, or `ABSENT`."""
        return np.fromiter(map(self._numbers.get, keys, repeat(ABSENT)), np.intp)

    def give(self, keys: Sequence[Key]) -> Ints:
        """Each key's number, which is new if it had none. A key may be listed twice."""
        numbers = self.find(keys)
        if new := np.flatnonzero(numbers == ABSENT).tolist():
            numbers[new] = [self._number(keys[place]) for place in new]
        return numbers

    def free(self, key: Key) -> None:
        self._free.append(number := self._numbers.pop(key))
        self._keys[number] = None

    def _number(self, key: Key) -> int:
        if (number := self._numbers.get(key)) is None:
            if not self._free:
                self._grow()
            number = self._numbers[key] = self._free.pop()
            self._keys[number] = key
        return number

    def _grow(self) -> None:
        """Grow the tables by only about 3%, since each key's rows may take kilobytes."""
        size = len(self._keys) * 33 // 32 + 32
        self._free = list(reversed(range(len(self._keys), size)))
        for table in self._tables:
            table.resize((size, *table.shape[1:]), refcheck=False)


def numbered(keys: Sequence[Key]) -> tuple[dict[Key, int], Ints]:
    """A number for each distinct key, and an array with the number of each item of `keys`."""
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    return numbers, np.fromiter(map(numbers.__getitem__, keys), np.intp, len(keys))


def keys_in(frame: pl.DataFrame, columns: list[str]) -> tuple[list[Key], Ints]:
    """The distinct keys of a frame, and the place of each row's key among them."""
    if not columns:
        return [()], np.zeros(frame.height, np.intp)
    if frame.height <= FEW_ROWS:
        numbers, places = numbered(list(keys_of(frame, columns)))
        return list(numbers), places
    groups = frame.select(columns).with_row_index().group_by(columns).agg("index")
    rows, places = groups["index"], np.empty(frame.height, np.intp)
    places[rows.explode().to_numpy()] = np.arange(len(rows)).repeat(rows.list.len().to_numpy())
    return list(keys_of(groups, columns)), places
