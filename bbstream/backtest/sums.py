"""A whole input, summed by key and window, that can be read back in the order of time.

An engine that is fed a file holds every window open until the file ends, because the file may be
out of order. A month of windows for each key would fill memory. So the sums are put aside here, in
sorted blocks, and the engine is given a few blocks at a time.
"""

import io
from collections.abc import Iterable, Iterator
from dataclasses import replace
from tempfile import SpooledTemporaryFile
from typing import NamedTuple

import numpy as np
import polars as pl

from bbstream.clock import wall_clock
from bbstream.engine import DistributedEngine, Key, keys_in
from bbstream.events.model import Events, key_columns
from bbstream.spec.model import Spec, Window

_ROWS_PER_SORT = 500_000
_ROWS_PER_BLOCK = 10_000
_BLOCKS_PER_PART = 40
_PARTS = 40  # stored blocks of rows are read back in about this many parts, if the input is large
_MOST_GROWTH = 2.5  # to bound memory, a part has at most this many times `_BLOCKS_PER_PART` blocks
_SAMPLE = 10_000  # skip summing a batch if no two of its first 10,000 rows share a key and window
_BYTES_IN_MEMORY = 32 * 2**20  # past this, the blocks move to a temporary file


class _Block(NamedTuple):
    first_window: int
    offset: int
    size: int


class Sums:
    """The sums of one spec's events.

    Each row has `successes` and `failures`, and the windows that hold them: from `enters` up to
    `leaves`. Its `key` is a number from `key_numbers`, which is far quicker than text to store and
    to group by. A key and window may have several rows.
    """

    def __init__(self, spec: Spec, window: Window) -> None:
        # A spec with no window of its own is read and summed as if it had this one.
        self.spec = spec if spec.window else replace(spec, window=window, emit=None)
        self.window = window
        self.combiner = DistributedEngine(self.spec).combiner()
        self.first_step: int | None = None  # the step of the oldest event that was counted
        self.key_numbers: dict[Key, int] = {}  # each key's number: 0, 1, 2… in order of insertion
        self._file = SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        self._blocks: list[_Block] = []
        self._unsummed: list[pl.DataFrame] = []

    def __len__(self) -> int:
        """How many blocks there are."""
        return len(self._blocks)

    @property
    def growth(self) -> float:
        """The factor by which each part that `in_order` yields exceeds `_BLOCKS_PER_PART` blocks.

        Each part has a fixed cost for each key, so a large input is quicker in fewer parts.
        """
        return min(max(len(self) / _BLOCKS_PER_PART / _PARTS, 1), _MOST_GROWTH)

    def check(self, events: Events) -> Events:
        """Rejects the events that an engine would, such as those from the future."""
        return self.combiner.check(events, wall_clock())

    def fill(self, batches: Iterable[Events]) -> None:
        """Sums all the batches of the input, each of which has been through `check`."""
        if self.spec.has_memory:
            self.combiner.add_related((events.accepted for events in batches), time=0)
        else:
            for events in batches:
                self._add(events)
                if self._rows_held >= _ROWS_PER_SORT:
                    self._put_aside()
        if self._rows_held:
            self._put_aside()
        self._blocks.sort()

    def in_order(self) -> Iterator[tuple[pl.DataFrame, int | None, float]]:
        """Yields, in time order: some rows with their keys' fields restored, the first window that
        later rows add to (or None at the end), and the share of all rows yielded before these."""
        schema = dict.fromkeys(key_columns(self.spec), pl.String)
        fields = pl.DataFrame(list(self.key_numbers), schema, orient="row")
        for first, part in zip(range(0, len(self), self._part_size), self.in_parts(), strict=True):
            stop = first + self._part_size
            following = self._blocks[stop].first_window if stop < len(self) else None
            rows = part.with_columns(field.gather(part["key"]) for field in fields).drop("key")
            yield rows, following, first / len(self)

    def in_parts(self) -> Iterator[pl.DataFrame]:
        """Yields all the rows, a few blocks at a time."""
        for first in range(0, len(self), self._part_size):
            blocks = map(self._read, self._blocks[first : first + self._part_size])
            rows = pl.concat(blocks, how="vertical_relaxed", rechunk=True)
            yield rows.cast({pl.selectors.integer(): pl.Int64})

    def close(self) -> None:
        self._file.close()

    @property
    def _part_size(self) -> int:
        return int(_BLOCKS_PER_PART * self.growth)

    @property
    def _rows_held(self) -> int:
        return len(self.combiner) + sum(map(len, self._unsummed))

    def _add(self, events: Events) -> None:
        """Sums a batch, unless the input seems to have one row for each key and step already.
        Summing that would take much time, and save nothing. `_put_aside` resets the choice."""
        rows, schema = events.accepted, self.combiner.schema
        if self._unsummed or self._starts_unique(rows):
            rows = rows if "events" in rows else rows.with_columns(events=1)
            self._unsummed.append(rows.select(*schema).cast(schema))
        else:
            self.combiner.add(events)

    def _starts_unique(self, rows: pl.DataFrame) -> bool:
        sample = rows.head(_SAMPLE).select("enters", *key_columns(self.spec))
        return sample.height == _SAMPLE and sample.n_unique() == _SAMPLE

    def _put_aside(self) -> None:
        summed = [self.combiner.take()] if len(self.combiner) else []
        rows = pl.concat([*self._unsummed, *summed], how="diagonal_relaxed")
        self._unsummed = []
        keys, places = keys_in(rows, columns := key_columns(self.spec))
        numbers = [self.key_numbers.setdefault(key, len(self.key_numbers)) for key in keys]
        rows = rows.with_columns(key=np.array(numbers)[places]).drop(columns)
        # Narrow integers are much quicker to compress and to read back.
        integers = rows.select(pl.selectors.integer().cast(pl.Int64))
        rows = rows.with_columns(column.shrink_dtype() for column in integers).rechunk()
        rows = rows if rows["enters"].is_sorted() else rows.sort("enters")
        first = rows.select(pl.col("leaves").min()).item() - 1
        self.first_step = first if self.first_step is None else min(first, self.first_step)
        for block in rows.iter_slices(_ROWS_PER_BLOCK):
            block.write_ipc_stream(data := io.BytesIO(), compression="lz4")
            offset, size = self._file.tell(), self._file.write(data.getvalue())
            self._blocks.append(_Block(block["enters"][0], offset, size))

    def _read(self, block: _Block) -> pl.DataFrame:
        self._file.seek(block.offset)
        return pl.read_ipc_stream(self._file.read(block.size))
