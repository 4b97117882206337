"""The rows of a CSV or TSV file.

Most lines hold one row with no separator inside a cell, and are cut at the separators in bulk.
The others are matched against the grammar of a row. A line that fits neither is rejected alone.
"""

from collections.abc import Sequence
from functools import reduce
from operator import and_

import numpy as np
import polars as pl

from bbstream.events.encodings import table_line_as_utf8
from bbstream.events.reader import EventReader
from bbstream.events.records import Lines, Mask, Records, in_row_order
from bbstream.events.rows import RowGrammar, Spans
from bbstream.events.values import (
    AMBIGUOUS_NUMBER,
    DECIMAL_COMMA,
    FAILURE_WORDS,
    POINTED_THOUSANDS,
    SUCCESS_WORDS,
    quoted,
)

_TEXT_ROWS = pl.Schema({"row": pl.Int64, "text": pl.String})
_STARTS_TOTALS = np.isin(np.arange(256), list(b'TtGg"'))


class TableDecoder:
    """Cuts one file's lines into the columns that the spec reads."""

    def __init__(
        self, header: Sequence[str], separator: str, reader: EventReader, source: str
    ) -> None:
        fields, self._warnings = reader.fields, reader.warnings
        self._places = fields.locate(header, source)
        self._names = {column: header[place] for column, place in self._places.items()}
        self._are_aggregates = fields.are_aggregates
        # Separators at the end of the header name no column.
        self._width = max(index for index, name in enumerate(header) if name) + 1
        self._padding = separator * (len(header) - self._width)
        self._separator = separator
        self._source = source
        self.grammar = RowGrammar(separator, self._width)

    def decode(self, lines: Lines, spans: Spans) -> Records:
        lines = self._as_utf8(lines)
        rejected = lines.unreadable()
        lines = lines.blanked(rejected)
        is_alone = np.ones(len(lines), bool)
        for first, last in spans.items():
            is_alone[first : last + 1] = False
        is_simple = self._is_simple(lines) & is_alone
        frame = self._simple_rows(lines, is_simple)
        if not is_simple.all():
            others = [_text_rows(lines, is_alone & ~is_simple), _joined(lines, spans, rejected)]
            frame = in_row_order([frame, self._other_rows(in_row_order(others), rejected)])
        frame = _rejecting(frame, self._repeats_header(frame), "repeats the header", rejected)
        frame = _rejecting(frame, self._is_totals(frame, lines), "looks like totals", rejected)
        self._warn_of_thousands(frame, lines)
        return Records(frame, rejected, is_ascii=lines.is_ascii)

    def _as_utf8(self, lines: Lines) -> Lines:
        if lines.is_utf8:
            return lines
        self._warnings.add(
            f"{self._source} has lines that are not UTF-8; reading them as Windows-1252"
        )
        return Lines.join(map(table_line_as_utf8, lines.split()))

    def _is_simple(self, lines: Lines) -> Mask:
        """Whether a line has just the header's separators, none of them in quotes."""
        is_simple: Mask = lines.count(self._separator) == self._width + len(self._padding) - 1
        if b'"' in lines.data:
            is_simple &= lines.text.str.contains(self.grammar.simply_quoted).to_numpy()
        if self._padding:
            is_simple &= lines.text.str.ends_with(self._padding).to_numpy()
        return is_simple

    def _simple_rows(self, lines: Lines, is_simple: Mask) -> pl.DataFrame:
        lines = lines.filter(is_simple)
        width = self._width + len(self._padding)
        cells = lines.cells(self._separator, list(self._places.values()), width)
        if _needs_cleaning(lines, self._separator):
            cells = [_cell_values(cell) for cell in cells]
        frame = self._frame(pl.Series(np.flatnonzero(is_simple)), cells)
        if all(cell.has_nulls() or (cell == "").any() for cell in cells):
            frame = frame.filter(~lines.text.str.contains(self.grammar.blank))
        return frame

    def _other_rows(self, frame: pl.DataFrame, rejected: dict[int, str]) -> pl.DataFrame:
        frame, places = self._well_formed(frame, rejected), list(self._places.values())
        if frame.is_empty():
            return self._frame(frame["row"], [frame["text"]] * len(places))
        cells = frame["text"].str.extract_groups(self.grammar.capturing(places)).struct.unnest()
        return self._frame(frame["row"], [_cell_values(cells[f"cell_{at}"]) for at in places])

    def _well_formed(self, frame: pl.DataFrame, rejected: dict[int, str]) -> pl.DataFrame:
        grammar, text = self.grammar, pl.col("text")
        # What is left of a row without its quoted cells shows where the real separators are.
        bare = text.str.replace_all(grammar.quoted_cell, "${1}_")
        unpadded = bare.str.strip_chars_end(self._separator + " ")
        frame = frame.filter(~text.str.contains(grammar.blank)).with_columns(
            is_well_quoted=text.str.contains(grammar.well_quoted),
            cells=bare.str.count_matches(grammar.mark) + 1,
            filled=unpadded.str.count_matches(grammar.mark) + 1,
        )
        fits = (
            frame["is_well_quoted"]
            & (frame["filled"] <= self._width)
            & (frame["cells"] >= self._width)
        )
        for row, _, is_well_quoted, cells, _ in frame.filter(~fits).iter_rows():
            ragged = f"{cells} cell{'s' * (cells != 1)} where the header has {self._width}"
            rejected[row] = (
                f"the row has {ragged if is_well_quoted else 'a stray or unclosed quote'}"
            )
        return frame.filter(fits)

    def _frame(self, rows: pl.Series, cells: list[pl.Series]) -> pl.DataFrame:
        return pl.DataFrame([rows.alias("row"), *map(pl.Series.alias, cells, self._places)])

    def _repeats_header(self, frame: pl.DataFrame) -> pl.Series | None:
        """Joined files repeat their header, which a condition would count as a failure."""
        if all(name.lower() in SUCCESS_WORDS + FAILURE_WORDS for name in self._names.values()):
            return None
        return reduce(and_, (frame[column] == name for column, name in self._names.items()))

    def _is_totals(self, frame: pl.DataFrame, lines: Lines) -> pl.Series | None:
        """A row of totals would count every aggregate twice. Among events, it also has gaps."""
        if not _STARTS_TOTALS[lines.bytes[lines.starts]].any():
            return None
        is_totals = lines.text.str.contains(self.grammar.totals)
        if is_totals.any() and not self._are_aggregates:
            is_totals &= lines.text.str.contains(self.grammar.has_empty_cell)
        return is_totals.gather(frame["row"])

    def _warn_of_thousands(self, frame: pl.DataFrame, lines: Lines) -> None:
        """Locales that separate by semicolons, or write 12,5, also write a thousand as 1.000."""
        if b"." not in lines.data or (self._separator == "," and b'"' not in lines.data):
            return
        doubtful = [
            name
            for column, name in self._names.items()
            if frame[column].str.contains(POINTED_THOUSANDS).any()
        ]
        if doubtful and (self._separator == ";" or _has_decimal_comma(frame)):
            for name in doubtful:
                self._warnings.add(
                    f"{self._source}: {quoted(name)} has numbers like 1.234, which are read as "
                    "decimals; if the point is a thousands separator, save the file without it"
                )


def _text_rows(lines: Lines, keep: Mask) -> pl.DataFrame:
    return pl.DataFrame({"row": np.flatnonzero(keep), "text": lines.filter(keep).text})


def _joined(lines: Lines, spans: Spans, rejected: dict[int, str]) -> pl.DataFrame:
    """The rows that span lines. One that holds an unreadable line is rejected as a whole."""
    rows = []
    for first, last in spans.items():
        span = range(first, last + 1)
        if faults := [rejected.pop(row) for row in span if row in rejected]:
            rejected[first] = faults[0]
        else:
            rows.append((first, "\n".join(lines[row].decode().removesuffix("\r") for row in span)))
    return pl.DataFrame(rows, _TEXT_ROWS, orient="row")


def _rejecting(
    frame: pl.DataFrame, is_bad: pl.Series | None, fault: str, rejected: dict[int, str]
) -> pl.DataFrame:
    if is_bad is None or not is_bad.any():
        return frame
    rejected.update(dict.fromkeys(frame["row"].filter(is_bad), f"the row {fault}"))
    return frame.filter(~is_bad.fill_null(False))


def _has_decimal_comma(frame: pl.DataFrame) -> bool:
    cells = pl.concat(frame.drop("row").get_columns())
    return (cells.str.contains(DECIMAL_COMMA) & ~cells.str.contains(AMBIGUOUS_NUMBER)).any()


def _needs_cleaning(lines: Lines, separator: str) -> bool:
    marks = ' \t\r\v\f"'.replace(separator, "").encode()
    return any(mark in lines.data for mark in marks) or not lines.is_ascii


def _cell_values(cells: pl.Series) -> pl.Series:
    """A quoted cell is taken as it is. Another is trimmed, and null if that leaves nothing."""
    values = cells.str.strip_chars()
    if (is_empty := values == "").any():
        values = values.set(is_empty.fill_null(False), None)
    if (is_quoted := values.str.starts_with('"') & values.str.ends_with('"')).any():
        inside = values.str.strip_prefix('"').str.strip_suffix('"')
        if inside.str.contains('"', literal=True).any():
            inside = inside.str.replace_all('""', '"', literal=True)
        values = inside if is_quoted.all() else inside.zip_with(is_quoted, values)
    return values
