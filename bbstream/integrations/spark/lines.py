"""Lines of text files: JSON, bare values, or the rows of a table."""

from collections.abc import Sequence
from functools import partial

import polars as pl
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql

from bbstream.connectors.files.layout import Layout
from bbstream.errors import BbstreamError
from bbstream.events.delimited import TableDecoder
from bbstream.events.fields import Fields
from bbstream.events.model import Events, Origin
from bbstream.events.reader import EventReader
from bbstream.events.records import MAX_RECORD_BYTES, Lines
from bbstream.events.rows import RowGrammar
from bbstream.integrations.spark.cells import Cell
from bbstream.integrations.spark.conditions import every, holds
from bbstream.integrations.spark.records import Records, from_json, is_readable
from bbstream.spec.conditions import Field


def from_lines(
    lines: DataFrame, fields: Fields, layout: Layout, heads: list[str], source: Column, part: Column
) -> Records:
    """`heads` are the lines that come before the records in any of the files."""
    line = sql.col("value")
    frame = lines.select(
        source.alias("source"),
        part.alias("part"),
        sql.monotonically_increasing_id().alias("index"),
        sql.substring(line.cast("binary"), 1, MAX_RECORD_BYTES + 1).alias("raw"),
        sql.rtrim(line, sql.lit("\r")).alias("text"),
    )
    frame, cells, is_plain = (
        _from_rows(frame, fields, layout) if layout.header else from_json(frame, fields)
    )
    if heads:
        # A line's number is not known until all are counted, so these are dropped when reread.
        is_plain &= ~sql.col("text").isin(heads)
    return Records(frame, cells, is_plain, partial(_reread, layout))


def _from_rows(
    frame: DataFrame, fields: Fields, layout: Layout
) -> tuple[DataFrame, dict[Field, Cell], Column]:
    last = max(index for index, name in enumerate(layout.header) if name)
    grammar, text = RowGrammar(layout.separator, last + 1), sql.col("text")
    mark = grammar.mark
    # Unlike the grammar's own, this never backtracks, which would overflow Java's stack.
    cell = rf'(?> *+"[^"]*+(?:""[^"]*+)*+" *+|[^"{mark}]*+)'
    places = fields.locate(layout.header, "")
    frame = frame.withColumns(
        {
            name: _unquoted(sql.regexp_extract(text, rf"\A(?:{cell}{mark}){{{at}}}+({cell})", 1))
            for name, at in places.items()
        }
    )
    checks = [
        is_readable(text) & sql.lit(layout.separator not in ' "'),
        text.rlike(rf"\A(?:{cell}{mark}){{{last}}}+{cell}{mark}*+\z"),
        ~text.rlike(rf"[\p{{IsWhite_Space}}&&[^ {mark}]]"),
        ~text.rlike(rf'\A[ "{mark}]*+\z'),
        ~text.rlike(grammar.totals),
        ~holds(every([sql.col(name) == layout.header[at] for name, at in places.items()])),
    ]
    yes = sql.lit(True)
    cells = {field: Cell(sql.col(name), yes, yes) for field, name in fields.columns.items()}
    return frame, cells, every(checks)


def _unquoted(cell: Column) -> Column:
    text = sql.trim(cell)
    inside = sql.substring(text, sql.lit(2), sql.length(text) - 2)
    unescaped = sql.replace(inside, sql.lit('""'), sql.lit('"'))
    return sql.when(text.startswith('"'), unescaped).when(text != "", text)


def _reread(
    layout: Layout, reader: EventReader, source: str, numbers: list[int], raw: pl.Series
) -> Events:
    lines = Lines.join(raw).blanked(row for row, at in enumerate(numbers) if at <= layout.start)

    def origins(rows: Sequence[int]) -> list[Origin]:
        return [
            Origin(source, f"line {numbers[row]}", lines[row].removesuffix(b"\r")) for row in rows
        ]

    if not layout.header:
        return reader.read(reader.json.decode(lines), origins)
    table = TableDecoder(layout.header, layout.separator, reader.fields, source)
    for number, line in zip(numbers, lines.split(), strict=True):
        if b'"' in line and not table.grammar.whole_rows(Lines.join([line]), is_last=False)[0]:
            raise BbstreamError(
                f"{source}, line {number}: a quoted cell goes on past the end of the line, and "
                "Spark reads lines apart. Close the quote, save the table as Parquet, or use "
                "--engine local."
            )
    return reader.read(table.decode(lines, {}), origins)
