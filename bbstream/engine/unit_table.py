"""A hash table of units in NumPy arrays, since a dict would take five times the memory.

A unit is stored under a 128-bit hash of its name, so saved state never holds a user's ID.
Whole rows are moved with `take`, `put` and `compress`, which are five times quicker on structured
arrays than indexing is.
"""

from collections.abc import Iterable
from contextlib import suppress
from hashlib import blake2b

import numpy as np
import polars as pl
from numpy.typing import NDArray

Places = NDArray[np.int64]
Hashes = NDArray[np.uint64]  # two numbers in each row

NO_KEY = -1
NO_SUCCESS = -(2**62)  # the success time of a unit that has had none; any real time is later
BLOCK = 64  # units in one entry of state
# Saved state holds these rows byte for byte, so the layout must not change.
UNIT = np.dtype(
    [("hash", "<u8", 2), ("key", "<i4"), ("trial", "<i8"), ("success", "<i8"), ("is_mixed", "?")]
)
ABSENT = -1
# A table above this size grows in place, as a copy would double its memory. A smaller table doubles
# instead, as it may be on the heap, where many small resizes would leave gaps.
_LARGE_BYTES = 32 * 2**20


def hashes_of(names: Iterable[bytes]) -> Hashes:
    fresh, digests = blake2b(digest_size=16).copy, []  # copying a hasher is cheaper than making one
    for name in names:
        hasher = fresh()
        hasher.update(name)
        digests.append(hasher.digest())
    return np.frombuffer(b"".join(digests), "<u8").reshape(-1, 2)


def distinct_rows(rows: pl.DataFrame) -> tuple[Places, Places]:
    """The first position of each distinct row, and for every row, which distinct row it equals."""
    first = rows.with_row_index().select(pl.col("index").min().over(rows.columns))["index"]
    is_first = first.to_numpy() == np.arange(rows.height)
    return np.flatnonzero(is_first), (is_first.cumsum() - 1)[first.to_numpy()]


class UnitTable:
    """Each unit has a place, which is its row number in order of arrival and never changes."""

    def __init__(self, row: np.dtype[np.void] = UNIT) -> None:
        """A `row` type other than `UNIT` needs a `hash` field, and `append` in place of `add`."""
        self._units = np.zeros(0, row)
        self._size = 0
        self._slots = np.full(1024, ABSENT, np.int32)  # open addressing, at most half full

    def __len__(self) -> int:
        return self._size

    @property
    def units(self) -> NDArray[np.void]:
        return self._units[: self._size]

    def add(self, hashes: Hashes, places: Places) -> None:
        """Add the units that `find` gave no place, and fill in their `places`. None may repeat."""
        is_new = places == ABSENT
        new = np.zeros(is_new.sum(), UNIT)
        new["hash"], new["key"], new["success"] = hashes[is_new], NO_KEY, NO_SUCCESS
        places[is_new] = self._size + np.arange(len(new))
        self.append(new)

    def block(self, number: int) -> bytes:
        return self.units[number * BLOCK : (number + 1) * BLOCK].tobytes()

    def put_block(self, number: int, block: bytes) -> int:
        """Load a saved block, and return how many units it has. Call `index` after the last."""
        units = np.frombuffer(block, UNIT)
        self._grow(end := number * BLOCK + len(units))
        self._units[end - len(units) : end], self._size = units, max(self._size, end)
        return len(units)

    def index(self) -> None:
        del self._slots  # so that the old slots and the new are not in memory together
        self._slots = np.full(max(1024, 2 << self._size.bit_length()), ABSENT, np.int32)
        for start in range(0, self._size, 2**16):
            self._insert(np.arange(start, min(start + 2**16, self._size)))

    def append(self, new: NDArray[np.void]) -> None:
        start = self._size
        self._grow(end := start + len(new))
        self._units[start:end], self._size = new, end
        if 2 * end > len(self._slots):
            self.index()
        else:
            self._insert(np.arange(start, end))

    def _grow(self, size: int) -> None:
        if size > len(self._units) and self._units.nbytes > _LARGE_BYTES:
            with suppress(ValueError):  # NumPy refuses while a view of the rows is held
                self._units.resize(size + size // 32)
        if size > len(self._units):
            units = np.zeros(max(size, 2 * len(self._units)), self._units.dtype)
            units.view(np.uint8)[: self.units.nbytes] = self.units.view(np.uint8)
            self._units = units

    def find(self, hashes: Hashes) -> Places:
        found, rows = np.full(len(hashes), ABSENT), np.arange(len(hashes))
        slots = self._first_slots(hashes)
        while len(rows):
            places = self._slots[slots]
            rows, slots, places = (each[places != ABSENT] for each in (rows, slots, places))
            is_it = (self._units.take(places)["hash"] == hashes.take(rows, axis=0)).all(axis=1)
            found[rows[is_it]] = places[is_it]
            rows, slots = rows[~is_it], (slots[~is_it] + 1) % len(self._slots)
        return found

    def _insert(self, places: Places) -> None:
        slots = self._first_slots(self._units.take(places)["hash"])
        while len(places):
            is_free = self._slots[slots] == ABSENT
            self._slots[slots[is_free]] = places[is_free]  # if several want a slot, one gets it
            has_lost = self._slots[slots] != places
            places, slots = places[has_lost], (slots[has_lost] + 1) % len(self._slots)

    def _first_slots(self, hashes: Hashes) -> Places:
        return (hashes[:, 0] % len(self._slots)).astype(np.int64)
