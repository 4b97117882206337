"""The two stages between bytes and events: whole lines, and the records decoded from them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import nanoarrow
import numpy as np
import polars as pl
from numpy.typing import NDArray

from bbstream.events import bits
from bbstream.events.cutting import cut
from bbstream.events.values import as_text

Rows = NDArray[np.int64]
Mask = NDArray[np.bool_]

MAX_RECORD_BYTES = 4 * 2**20
TOO_LONG = f"the record is longer than the limit of {MAX_RECORD_BYTES // 2**20} MiB"
NOT_TEXT = 'not UTF-8 text; if it is Protobuf, add `parse as protobuf "FILE" "MESSAGE"`'
NEWLINE = ord("\n")
_LONG = 2**18  # Polars is slow to call, so it scans only texts of at least this many bytes


class Lines:
    """A block of whole lines, kept as one `bytes` with an index so that it need not be split."""

    def __init__(self, data: bytes, ends: Rows | None = None) -> None:
        self.data = data
        self.bytes = np.frombuffer(data, np.uint8)
        self.ends = _line_ends(self.bytes) if ends is None else ends

    @classmethod
    def join(cls, lines: Iterable[bytes]) -> "Lines":
        return cls(b"\n".join([*lines, b""]))

    @classmethod
    def of_texts(cls, texts: pl.Series) -> "Lines":
        """Makes one line of each text, with a tab for each line break in it.

        In JSON a tab means the same as a break: white space between values, invalid in a string.
        """
        lines = cls(texts.clone().append(pl.Series([""])).str.join("\n").cast(pl.Binary).item())
        if len(lines) > len(texts):
            return cls.of_texts(texts.str.replace_all("\n", "\t", literal=True))
        return lines

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, row: int) -> bytes:
        return self.data[self.starts[row] : self.ends[row]]

    @cached_property
    def starts(self) -> Rows:
        return np.concatenate(([0], self.ends + 1))[:-1]

    @property
    def first_bytes(self) -> NDArray[np.uint8]:
        """The first byte of each line, which is the newline if the line is empty."""
        return self._edges[0]

    @property
    def last_bytes(self) -> NDArray[np.uint8]:
        """The byte before each newline."""
        return self._edges[1]

    @cached_property
    def _edges(self) -> list[NDArray[np.uint8]]:
        # A line's last byte is beside the next one's first, so one pass fetches both from memory.
        return list(self.bytes.take(np.column_stack((self.starts, self.ends - 1))).T.copy())

    @cached_property
    def is_ascii(self) -> bool:
        return self.data.isascii()

    @cached_property
    def is_utf8(self) -> bool:
        return self.is_ascii or is_utf8(self.data)

    @cached_property
    def text(self) -> pl.Series:
        """The text of each line, without its line end. The lines must be UTF-8."""
        return self.cut(self.starts, self.ends - (self.last_bytes == ord("\r")))

    def split(self) -> list[bytes]:
        return self.data.split(b"\n")[:-1]

    def count(self, character: str) -> Rows:
        """Counts the character in each line."""
        marks = bits.equal_to(self.bytes, character)
        return np.diff(bits.count_before(marks, self.ends), prepend=0)

    def rows_of(self, offsets: Rows) -> Rows:
        """The line that each offset is in."""
        if len(offsets) == len(self) and ((self.starts <= offsets) & (offsets <= self.ends)).all():
            return np.arange(len(self))
        return np.searchsorted(self.ends, offsets)

    def slice(self, start: int, stop: int) -> "Lines":
        if start >= min(stop, len(self)):
            return Lines(b"")
        if start == 0 and stop >= len(self):
            return self
        offset, ends = self.starts[start], self.ends[start:stop]
        return Lines(self.data[offset : ends[-1] + 1], ends - offset)

    def filter(self, keep: Mask) -> "Lines":
        if keep.all():
            return self
        if not keep.any():
            return Lines(b"")
        edges = np.flatnonzero(np.diff(keep, prepend=False, append=False))
        runs = zip(
            self.starts[edges[::2]].tolist(), self.ends[edges[1::2] - 1].tolist(), strict=True
        )
        ends = np.cumsum((self.ends - self.starts + 1)[keep]) - 1
        return Lines(b"".join([self.data[start : end + 1] for start, end in runs]), ends)

    def unreadable(self) -> dict[int, str]:
        """The lines that no format can read, each with the reason."""
        reasons = {}
        if not self.is_utf8:
            rows = (row for row, line in enumerate(self.split()) if not is_utf8(line))
            reasons = dict.fromkeys(rows, NOT_TEXT)
        too_long = np.flatnonzero(self.ends - self.starts > MAX_RECORD_BYTES)
        return reasons | dict.fromkeys(too_long.tolist(), TOO_LONG)

    def blanked(self, rows: Iterable[int]) -> "Lines":
        """Empties the given rows, so that the other lines keep their numbers."""
        if not (dropped := sorted(set(rows))):
            return self
        lengths = self.ends - self.starts
        lengths[dropped] = 0
        kept = zip(
            [0, *self.ends[dropped].tolist()], [*self.starts[dropped].tolist(), None], strict=True
        )
        data = memoryview(self.data)
        return Lines(b"".join([data[start:end] for start, end in kept]), np.cumsum(lengths + 1) - 1)

    def cut(self, starts: Rows, ends: Rows) -> pl.Series:
        """The text of each span of bytes, which must be UTF-8."""
        return cut(self.bytes, starts, ends)

    def cells(self, separator: str, places: Sequence[int], width: int) -> list[pl.Series]:
        """Cut every line at each separator, even inside quotes. An empty or absent cell is null."""
        wanted = sorted(set(places))
        table = pl.read_csv(
            separator.join(map(str, range(width))).encode() + b"\n" + self.data,
            columns=wanted,
            separator=separator,
            quote_char=None,
            infer_schema=False,
            truncate_ragged_lines=True,
        )
        return [table[str(place)] for place in places]


def _line_ends(data: NDArray[np.uint8]) -> Rows:
    if len(data) < _LONG:
        return np.flatnonzero(data == NEWLINE)
    return bits.offsets(bits.equal_to(data, "\n"))


def is_utf8(data: bytes) -> bool:
    try:
        if len(data) > _LONG:  # Polars checks three times as quickly, and releases the GIL
            whole = bits.arrow_column(nanoarrow.large_binary(), 1, np.array([0, len(data)]), data)
            return bool(len(whole.cast(pl.String)))
        return data.isascii() or bool(data.decode())
    except (UnicodeDecodeError, pl.exceptions.PolarsError):
        return False


@dataclass(frozen=True)
class Records:
    """A decoded batch. A row in neither `frame` nor `rejected` is ignored, like a blank line."""

    # Columns: `row` (ascending), the fields named in `Fields.columns`, and any `mark_of` columns.
    frame: pl.DataFrame
    # For each row that could not be decoded, the reason.
    rejected: dict[int, str] = field(default_factory=dict)
    is_ascii: bool = False  # true if all the text is ASCII, so accents need no normalising
    # The rejected rows that were never events, such as a repeated header.
    harmless: frozenset[int] = frozenset()
    has_decimal_commas: bool = False
    # The original lines, if the frame's rows are unparsed lines. A parser uses them to save a copy.
    lines: Lines | None = None
    # If set, the columns that only `blame` reads are null in `frame`, and this function decodes
    # them for the given rows (ascending). That saves time when blame counts only a sample.
    put_off: Callable[[Rows], pl.DataFrame] | None = None


def in_row_order(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    filled = [frame for frame in frames if frame.height] or frames[:1]
    return filled[0] if len(filled) == 1 else pl.concat(filled, how="diagonal").sort("row")


def mark_of(column: str) -> str:
    """The name of the boolean column that goes with a field's text, to say what JSON it came from.

    The mark is true for an object or list, and false for an explicit `null`, as opposed to a
    missing member.
    """
    return f"{column} mark"


def overlaid(under: pl.DataFrame, over: pl.DataFrame, *, nulls_count: bool = True) -> pl.DataFrame:
    """Lays the fields of `over` on top of `under`, row by row, wherever `over` has them.

    Without `nulls_count`, a null in `over` leaves a value in `under` as it is.
    """
    columns = {}
    for name in (name for name in over.columns if not name.endswith(mark_of(""))):
        text, mark = over[name], mark_of(name)
        marks = [f.get_column(mark, default=None) for f in (over, under)]
        is_there = (
            text.is_not_null() if marks[0] is None else text.is_not_null() | marks[0].is_not_null()
        )
        if name in under and not nulls_count:
            is_there &= text.is_not_null() | under[name].is_null()
        if name in under and not is_there.any():
            continue
        columns[name] = text.zip_with(is_there, as_text(under[name])) if name in under else text
        if any(each is not None for each in marks):
            none = pl.Series(dtype=pl.Boolean).clear(len(text))
            top, bottom = (none if each is None else each for each in marks)
            columns[mark] = top.zip_with(is_there, bottom)
    return under.with_columns(**columns)
