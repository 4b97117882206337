"""The rows of a CSV or TSV file.

Most lines hold one row with no separator inside a cell, and are cut at the separators in bulk.
The others are matched against the grammar of a row. A line that fits neither is rejected alone,
so a stray quote never swallows the rows after it.
"""

import logging
import re
from collections.abc import Sequence
from functools import reduce
from operator import and_

import numpy as np
import polars as pl
from numpy.typing import NDArray

from bbstream.events.encodings import table_line_as_utf8
from bbstream.events.fields import Fields
from bbstream.events.records import MAX_RECORD_BYTES, Lines, Mask, Records, in_row_order
from bbstream.events.values import FAILURE_WORDS, SUCCESS_WORDS

MAX_ROW_LINES = 1000

# The first line of each row that spans lines, and its last.
Spans = dict[int, int]

_log = logging.getLogger(__name__)


class _Grammar:
    """Patterns that mean the same to Python and to Polars. Neither has two ways to match."""

    def __init__(self, separator: str, width: int) -> None:
        mark = self.mark = f"\\x{ord(separator):02x}"
        opened = ' *"[^"]*(?:""[^"]*)*'
        self.cell = rf'(?:{opened}" *| *(?:[^" \n{mark}][^\n{mark}]*)?)'
        self._width = width
        self.well_quoted = rf"^{self.cell}(?:{mark}{self.cell})*$"
        self.unfinished = rf"^(?:{self.cell}{mark})*{opened}$"
        self.padding = rf"(?:{mark} *)*"
        self.blank = rf'^(?:[\s{mark}]|"")*$'
        others = rf"(?>{self.cell}{mark})"
        self.whole_row = re.compile(
            rf"{others}{{{width - 1}}}{self.cell}{self.padding}\r?\n".encode()
        )
        self.partial_row = re.compile(rf"{others}{{0,{width - 1}}}(?>{opened})\Z".encode())

    def capturing(self, places: Sequence[int]) -> str:
        """Matches up to the last of the places, with a group named after each."""
        cells = [
            f"(?P<cell_{place}>{self.cell})" if place in places else self.cell
            for place in range(max(places) + 1)
        ]
        return f"^{self.mark.join(cells)}(?:{self.mark}|$)"


class TableDecoder:
    def __init__(self, header: Sequence[str], separator: str, fields: Fields, source: str) -> None:
        self._places = fields.locate(header, source)
        self._names = {name: header[place] for name, place in self._places.items()}
        # A separator at the end of the header names no column.
        self._width = max(index for index, name in enumerate(header) if name) + 1
        self._full_width = len(header)
        self._separator = separator
        self._grammar = _Grammar(separator, self._width)
        self._source = source
        self._has_warned = False

    def frame(self, lines: Lines, is_last: bool) -> tuple[int, Spans]:
        """How many of the lines make whole rows, and which of those rows span several lines."""
        spans: Spans = {}
        last = -1
        for first in self._unfinished(lines):
            if first <= last:
                continue
            start = int(lines.starts[first])
            limit = int(lines.ends[min(first + MAX_ROW_LINES, len(lines)) - 1]) + 1
            limit = min(limit, start + MAX_RECORD_BYTES)
            may_grow = not is_last and limit == len(lines.data)
            if row := self._grammar.whole_row.match(lines.data, start, limit):
                last = spans[first] = int(np.searchsorted(lines.ends, row.end() - 1))
            elif may_grow and self._grammar.partial_row.match(lines.data, start):
                return first, spans
        return len(lines), spans

    def _unfinished(self, lines: Lines) -> list[int]:
        if b'"' not in lines.data:
            return []
        readable = lines if lines.is_utf8 else Lines(lines.data.decode("latin-1").encode())
        return readable.text.str.contains(self._grammar.unfinished).arg_true().to_list()

    def decode(self, lines: Lines, spans: Spans) -> Records:
        lines = self._as_utf8(lines)
        rejected = lines.unreadable()
        lines = lines.blanked(rejected)
        rows, texts = self._join_spans(lines, spans, rejected)
        is_simple = self._is_simple(lines)
        is_other = ~is_simple
        for first, last in spans.items():
            is_simple[first : last + 1] = is_other[first : last + 1] = False
        frames = [self._simple_rows(lines, is_simple)]
        if is_other.any() or rows:
            other = pl.DataFrame(
                {"row": np.flatnonzero(is_other), "text": lines.filter(is_other).text}
            )
            joined = pl.DataFrame({"row": rows, "text": texts}, other.schema)
            frames.append(self._other_rows(in_row_order([other, joined]), rejected))
        frame = self._without_headers(in_row_order(frames), rejected)
        return Records(frame, rejected)

    def _as_utf8(self, lines: Lines) -> Lines:
        if lines.is_utf8:
            return lines
        if not self._has_warned:
            self._has_warned = True
            _log.warning(
                "%s has lines that are not UTF-8; reading them as Windows-1252", self._source
            )
        return Lines.join(map(table_line_as_utf8, lines.split()))

    @staticmethod
    def _join_spans(
        lines: Lines, spans: Spans, rejected: dict[int, str]
    ) -> tuple[list[int], list[str]]:
        rows, texts = [], []
        for first, last in spans.items():
            span = range(first, last + 1)
            if faults := [rejected.pop(row) for row in span if row in rejected]:
                rejected[first] = faults[0]
            else:
                rows.append(first)
                texts.append(b"\n".join(lines[row].removesuffix(b"\r") for row in span).decode())
        return rows, texts

    def _is_simple(self, lines: Lines) -> Mask:
        """Whether a line has just the header's separators, none of them in quotes."""
        is_simple: Mask = _count(lines, self._separator) == self._full_width - 1
        if b'"' in lines.data or self._full_width > self._width:
            mark = self._grammar.mark
            cell = rf'(?: *"(?:[^"{mark}]|"")*" *| *(?:[^" {mark}][^{mark}]*)?)'
            is_simple &= lines.text.str.contains(rf"^{cell}(?:{mark}{cell})*$").to_numpy()
        if self._full_width > self._width:
            is_simple &= lines.text.str.ends_with(self._padding).to_numpy()
        return is_simple

    @property
    def _padding(self) -> str:
        return self._separator * (self._full_width - self._width)

    def _simple_rows(self, lines: Lines, is_simple: Mask) -> pl.DataFrame:
        lines = lines.filter(is_simple)
        cells = lines.cells(self._separator, list(self._places.values()), self._full_width)
        if _needs_cleaning(lines, self._separator):
            cells = [_cell_values(cell) for cell in cells]
        frame = self._frame(pl.Series(np.flatnonzero(is_simple)), cells)
        if all(cell.has_nulls() or (cell == "").any() for cell in cells):
            frame = frame.filter(~lines.text.str.contains(self._grammar.blank))
        return frame

    def _frame(self, rows: pl.Series, cells: list[pl.Series]) -> pl.DataFrame:
        return pl.DataFrame([rows.alias("row"), *map(pl.Series.alias, cells, self._places)])

    def _other_rows(self, frame: pl.DataFrame, rejected: dict[int, str]) -> pl.DataFrame:
        grammar, text = self._grammar, pl.col("text")
        # What is left of a row without its quoted cells shows where the real separators are.
        bare = text.str.replace_all(rf'(^|{grammar.mark}) *"[^"]*(?:""[^"]*)*"', "${1}_")
        frame = frame.filter(~text.str.contains(grammar.blank)).with_columns(
            is_well_quoted=text.str.contains(grammar.well_quoted),
            cells=bare.str.count_matches(grammar.mark) + 1,
            filled=bare.str.strip_chars_end(self._separator + " ").str.count_matches(grammar.mark)
            + 1,
        )
        fits = pl.col("is_well_quoted") & pl.lit(self._width).is_between("filled", "cells")
        for row, _, is_well_quoted, cells, _ in frame.filter(~fits).iter_rows():
            rejected[row] = (
                f"the row has {cells} cell{'s' * (cells != 1)} where the header has {self._width}"
                if is_well_quoted
                else "the row has a stray or unclosed quote"
            )
        frame, places = frame.filter(fits), list(self._places.values())
        if frame.is_empty():
            return self._frame(frame["row"], [frame["text"]] * len(places))
        cells = frame["text"].str.extract_groups(grammar.capturing(places)).struct.unnest()
        return self._frame(frame["row"], [_cell_values(cells[f"cell_{at}"]) for at in places])

    def _without_headers(self, frame: pl.DataFrame, rejected: dict[int, str]) -> pl.DataFrame:
        """Joined files repeat their header, which a condition would count as a failure."""
        if all(name.lower() in SUCCESS_WORDS + FAILURE_WORDS for name in self._names.values()):
            return frame
        repeats = reduce(and_, (frame[column] == name for column, name in self._names.items()))
        if not repeats.any():
            return frame
        repeats = repeats.fill_null(False)
        rejected.update(dict.fromkeys(frame["row"].filter(repeats), "the row repeats the header"))
        return frame.filter(~repeats)


def _count(lines: Lines, character: str) -> NDArray[np.unsignedinteger]:
    """How often it is in each line. The narrowest type that can't overflow is much the quickest."""
    dtype = np.min_scalar_type((lines.ends - lines.starts).max())
    return np.add.reduceat(
        (lines.bytes == ord(character)).view(np.uint8), lines.starts, dtype=dtype
    )


def _needs_cleaning(lines: Lines, separator: str) -> bool:
    marks = ' \t\r\v\f"'.replace(separator, "").encode()
    return any(mark in lines.data for mark in marks) or not lines.data.isascii()


def _cell_values(cells: pl.Series) -> pl.Series:
    """A quoted cell is taken as it is. Another is trimmed, and null if that leaves nothing."""
    values = cells.str.strip_chars()
    if (is_empty := values == "").any():
        values = values.set(is_empty.fill_null(False), None)
    if (is_quoted := values.str.starts_with('"') & values.str.ends_with('"')).any():
        inside = values.str.strip_prefix('"').str.strip_suffix('"')
        values = inside.str.replace_all('""', '"', literal=True).zip_with(is_quoted, values)
    return values
