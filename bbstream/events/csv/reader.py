"""Reads the rows of a CSV or TSV file.

Most lines hold one row with no separator inside a cell, and are cut at the separators in bulk. The
others are matched against the grammar of a row. A line that fits neither is rejected alone.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from bbstream.errors import BbstreamError
from bbstream.events.checks import counts_in
from bbstream.events.csv.rows import RowGrammar, Spans
from bbstream.events.csv.total_rows import TotalsFinder, split_row
from bbstream.events.encodings import table_as_utf8
from bbstream.events.fields import loosely
from bbstream.events.model import Events
from bbstream.events.reader import EventReader, Origins
from bbstream.events.records import Lines, Mask, Records, in_row_order, is_utf8
from bbstream.events.values import (
    AMBIGUOUS_NUMBER,
    DECIMAL_COMMA,
    FAILURE_WORDS,
    POINTED_THOUSANDS,
    SUCCESS_WORDS,
    quoted,
)

FIELDS_LINE = re.compile(r"(?i)#fields:?\s+(\S.*)")  # as IIS, CloudFront and Zeek write it

_MAYBE_TOTALS = (
    "the row has an empty cell and is the sum of rows above it, so it may be their totals: "
    "label it Total, or fill the cell if it is data"
)
_TEXT_ROWS = pl.Schema({"row": pl.Int64, "text": pl.String})
_STARTS_TOTALS = np.isin(np.arange(256), list(b'TtGg"'))


@dataclass(frozen=True)
class Layout:
    """Where a text file's records start, and its columns if it is a table."""

    start: int = 0  # how many lines come before the records
    header: tuple[str, ...] = ()  # empty for JSON lines and bare values
    separator: str = ","
    preamble: tuple[str, ...] = ()  # all lines above the records, if there is more than a header
    has_directives: bool = False  # whether lines that start with # may come among the rows


class TableDecoder:
    """Cuts one file's lines into the columns that the spec reads."""

    def __init__(self, layout: Layout, reader: EventReader, source: str) -> None:
        header, separator = layout.header, layout.separator
        self._layout = layout
        self._reader = reader
        self._fields, self._warnings = reader.fields, reader.warnings
        self._places = self._fields.locate(header, source) or {"unused": 0}
        self._header = header
        # Separators at the end of the header name no column.
        self._width = max(index for index, name in enumerate(header) if name) + 1
        self._padding = separator * (len(header) - self._width)
        self._separator = separator
        self._source = source
        self.grammar = RowGrammar(separator, self._width)
        found = {field for field, name in self._fields.columns.items() if name in self._places}
        self._counts = next((pair for pair in self._fields.counts if found.issuperset(pair)), ())
        places = {self._places[self._fields.columns[field]] for field in self._counts}
        self._totals = TotalsFinder(separator, places, source, self._warnings)

    @property
    def needs_order(self) -> bool:
        """Whether blocks must all be decoded in order, because totals depend on the rows above."""
        return bool(self._counts)

    def read(self, lines: Lines, spans: Spans, origins: Origins) -> Events:
        """Reads events, and only then rejects possible totals, so each reject shows its key."""
        records, ambiguous = self.decode(lines, spans)
        events = self._reader.read(records, origins, self._source)
        if not ambiguous:
            return events
        rows = pl.Series(events.records_of(events.accepted["row"]), dtype=pl.Int64)
        return events.rejecting(rows.is_in(ambiguous), pl.lit(_MAYBE_TOTALS))

    def decode(self, lines: Lines, spans: Spans) -> tuple[Records, list[int]]:
        """Returns the records, and the rows among them that may be either totals or data."""
        was_utf8 = lines.is_utf8
        lines = lines if was_utf8 else Lines(table_as_utf8(lines.data))
        is_converted = lines.is_utf8 and not was_utf8
        rejected = lines.unreadable()
        lines = self._without_directives(lines.blanked(rejected))
        spans = self._without_false_spans(lines, spans)
        is_alone = np.ones(len(lines), bool)
        for first, last in spans.items():
            is_alone[first : last + 1] = False
        is_simple = self._is_simple(lines) & is_alone
        frame = self._simple_rows(lines, is_simple)
        if not is_simple.all():
            others = [_text_rows(lines, is_alone & ~is_simple), _joined(lines, spans, rejected)]
            frame = in_row_order([frame, self._other_rows(in_row_order(others), rejected)])
        if is_converted:
            self._check_encoding(frame)
        headers = dict.fromkeys(self._header_rows(frame, lines), "the row repeats the header")
        if self._layout.preamble:  # joined files repeat their titles too
            repeats = (lines.text.is_in(self._layout.preamble) & pl.Series(is_alone)).arg_true()
            headers |= dict.fromkeys(repeats, "the row repeats the header")
        headers |= dict.fromkeys(self._comment_rows(lines, is_alone), "the row is a comment")
        is_labelled = self._totals_rows(frame, lines)
        totals = {row: "the row looks like totals" for row in is_labelled if is_labelled[row]}
        if headers or totals:
            frame = frame.filter(~frame["row"].is_in([*headers, *totals]))
        self._warn_of_thousands(frame, lines)
        # Dropping a header is harmless, except in a one-column table, where it may be an event.
        harmless = frozenset(totals | headers if self._width > 1 else totals)
        records = Records(
            frame,
            rejected | headers | totals,
            lines.is_ascii,
            harmless,
            has_decimal_commas=self._separator == ";",
        )
        return records, [row for row in is_labelled if row not in totals]

    def end(self) -> None:
        self._totals.end()

    def _without_false_spans(self, lines: Lines, spans: Spans) -> Spans:
        """Drops multi-line rows that are really several rows between two stray quotes.

        If each line between them is a whole row, a TSV file's quotes are taken as text, since many
        tools never quote TSV. A CSV file's are taken as quotes. Both draw a warning.
        """
        counts = lines.count(self._separator) if spans else np.zeros(0)
        is_whole = counts == len(self._header) - 1
        doubtful = {first for first, last in spans.items() if is_whole[first : last + 1].all()}
        if doubtful and self._width > 1:
            is_plain = self._separator == "\t"
            reading = "as rows of their own" if is_plain else "as one row"
            self._warnings.add(
                f"{self._source} has lines between two quotes that are each a whole row; they are "
                f"read {reading}. To be sure, save it with every cell quoted"
            )
            return {a: b for a, b in spans.items() if not (is_plain and a in doubtful)}
        return spans

    def _check_encoding(self, frame: pl.DataFrame) -> None:
        """Fails on a UTF-8 cell in a Windows-1252 file, as it would be garbled into another key."""
        cells = pl.concat(frame.drop("row").get_columns()).drop_nulls().unique()
        for cell in cells.filter(cells.str.contains("[^[:ascii:]]")):
            if is_utf8(written := cell.encode("cp1252")):
                raise BbstreamError(
                    f"{self._source} mixes UTF-8, as in {quoted(written.decode())}, with lines "
                    "that are damaged or in another encoding. Save all of it as UTF-8."
                )
        self._warnings.add(f"{self._source} is not UTF-8; reading it as Windows-1252")

    def _is_simple(self, lines: Lines) -> Mask:
        """Which lines have as many separators as the header, and none of them inside quotes."""
        is_simple: Mask = lines.count(self._separator) == self._width + len(self._padding) - 1
        if b'"' in lines.data:
            is_plain = lines.text.str.contains(self.grammar.simply_quoted)
            if self._separator == "\t":  # many tools never quote TSV, so a stray quote is text
                is_plain |= ~lines.text.str.contains(self.grammar.well_quoted)
            is_simple &= is_plain.to_numpy()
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
        # Some tools put a backslash before a quote in a cell, where the standard doubles it.
        doubled = text.str.replace_all('\\"', '""', literal=True)
        frame = frame.with_columns(
            pl.when(text.str.contains(grammar.well_quoted)).then(text).otherwise(doubled)
        )
        # Replace each quoted cell with _, so that only the separators between cells are counted.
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
            fault = ragged if is_well_quoted else "a stray or unclosed quote"
            rejected[row] = f"the row has {fault}"
        return frame.filter(fits)

    def _frame(self, rows: pl.Series, cells: list[pl.Series]) -> pl.DataFrame:
        return pl.DataFrame([rows.alias("row"), *map(pl.Series.alias, cells, self._places)])

    def _header_rows(self, frame: pl.DataFrame, lines: Lines) -> Iterator[int]:
        """Finds the headers that joined files repeat, which a condition would count as failures."""
        names = [name for name in self._header if name.lower() not in SUCCESS_WORDS + FAILURE_WORDS]
        # A column name such as y or n could also be data, so it is not evidence of a header.
        telling = [column for column, at in self._places.items() if self._header[at] in names]
        suspects = frame
        for column in telling:
            suspects = suspects.filter(_is_among(suspects[column], names))
        if not telling:
            others = list(filter(None, names))
            has_name = lines.text.str.contains_any(others, ascii_case_insensitive=True)
            suspects = frame.filter(has_name.gather(frame["row"]))
        own = [loosely(name) for name in self._header if name]
        for row in suspects["row"]:
            cells = split_row(lines[row].decode(), self._separator)
            found = [loosely(cell) for cell in cells if cell]
            if found == own:
                yield row
            elif (
                not self._fields.missing_from(cells, self._source)
                and (
                    len(self._places) > 1
                    or len(set(found) & set(own)) > 1
                    or _follows_gap(lines, row)
                )
                and not any(cell[:1].isdigit() for cell in cells)
            ):
                raise self._second_table(lines[row].decode())

    def _comment_rows(self, lines: Lines, is_alone: Mask) -> list[int]:
        """Finds `# note` lines that a spreadsheet has padded with separators to look like rows."""
        if b"#" not in lines.data or b"# " not in lines.data:  # the one-byte test is a shortcut
            return []
        mark = self.grammar.mark
        is_comment = lines.text.str.contains(rf"^# \p{{L}}[^{mark}]*{mark}[{mark}\s]*$")
        return (is_comment & pl.Series(is_alone)).arg_true().to_list()

    def _without_directives(self, lines: Lines) -> Lines:
        """Blanks the `#` lines that IIS repeats at each restart. Fails if the fields change."""
        if not self._layout.has_directives:
            return lines
        rows = np.flatnonzero(lines.bytes[lines.starts] == ord("#")).tolist()
        for line in (lines[row].decode() for row in rows):
            if (names := FIELDS_LINE.match(line)) and tuple(names[1].split()) != self._header:
                raise self._second_table(line)
        return lines.blanked(rows)

    def _second_table(self, header: str) -> BbstreamError:
        return BbstreamError(
            f"{self._source} holds a second table, under {quoted(header.strip())}. "
            "Save each table as a file of its own."
        )

    def _totals_rows(self, frame: pl.DataFrame, lines: Lines) -> dict[int, bool]:
        """The rows of totals, which would count events twice, and whether each has a label.

        Unless the spec has `counts`, a row is totals only if it has a label and an empty cell.
        """
        if self._counts:
            fields = self._fields
            cells = (fields.with_default(f, frame[fields.columns[f]]) for f in self._counts)
            trials, successes = (counts_in(each, self._separator == ";") for each in cells)
            text = lines.text.gather(frame["row"])
            rows = frame.select("row", text=text, trials=trials, successes=successes)
            rows = rows.filter(pl.col("successes").is_between(0, "trials"))
            found = self._totals.find(rows, self.grammar.mark)
            return {rows["row"][place]: is_labelled for place, is_labelled in found}
        if not _STARTS_TOTALS[lines.bytes[lines.starts]].any():
            return {}
        is_totals = lines.text.str.contains(self.grammar.totals)
        if is_totals.any():
            is_totals &= lines.text.str.contains(self.grammar.has_empty_cell)
        return dict.fromkeys(frame["row"].filter(is_totals.gather(frame["row"])), True)

    def _warn_of_thousands(self, frame: pl.DataFrame, lines: Lines) -> None:
        """Warns of 1.000 in a table from a locale where it may mean a thousand.

        Semicolons as separators, or numbers such as 12,5, are the signs of such a locale.
        """
        if b"." not in lines.data or (self._separator == "," and b'"' not in lines.data):
            return
        doubtful = [
            self._header[place]
            for column, place in self._places.items()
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
    """Joins the lines of each multi-line row. A row with an unreadable line is rejected whole."""
    rows = []
    for first, last in spans.items():
        span = range(first, last + 1)
        if faults := [rejected.pop(row) for row in span if row in rejected]:
            rejected[first] = faults[0]
        else:
            rows.append((first, "\n".join(lines[row].decode().removesuffix("\r") for row in span)))
    return pl.DataFrame(rows, _TEXT_ROWS, orient="row")


def _is_among(cells: pl.Series, names: list[str]) -> pl.Series:
    """Which cells are one of the names. Lengths are compared first, since that is quicker."""
    is_long = cells.str.len_bytes() >= min((len(name.encode()) for name in names), default=0)
    if not is_long.any():
        return is_long
    return cells.is_in(
        [spell(name) for name in names for spell in (str, str.lower, str.upper, str.title)]
    )


def _follows_gap(lines: Lines, row: int) -> bool:
    return row > 0 and not lines[row - 1].strip(b" \t\r,;|")


def _has_decimal_comma(frame: pl.DataFrame) -> bool:
    cells = pl.concat(frame.drop("row").get_columns())
    return (cells.str.contains(DECIMAL_COMMA) & ~cells.str.contains(AMBIGUOUS_NUMBER)).any()


def _needs_cleaning(lines: Lines, separator: str) -> bool:
    marks = ' \t\r\v\f"'.replace(separator, "").encode()
    return any(mark in lines.data for mark in marks) or not lines.is_ascii


def _cell_values(cells: pl.Series) -> pl.Series:
    """Unquotes the quoted cells. The others are trimmed, and are null if that leaves nothing."""
    values = cells.str.strip_chars()
    if (is_empty := values == "").any():
        values = values.set(is_empty.fill_null(False), None)
    if (is_quoted := values.str.starts_with('"') & values.str.ends_with('"')).any():
        inside = values.str.strip_prefix('"').str.strip_suffix('"')
        if inside.str.contains('"', literal=True).any():
            inside = inside.str.replace_all('""', '"', literal=True)
        values = inside if is_quoted.all() else inside.zip_with(is_quoted, values)
    if values.str.starts_with('="').any():  # exports write ="007" so that Excel keeps it as text
        values = values.str.replace('^="([^"]*)"$', "$1")
    return values
