"""Typed tables: Parquet files and data frames."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from bbstream.events.fields import Fields
from bbstream.events.objects import to_json


def select_fields(table: pl.LazyFrame, fields: Fields, source: str) -> pl.LazyFrame:
    """The table's columns that the spec reads, under our names for them."""
    columns = list(_columns(table.collect_schema()))
    places = fields.locate([name for name, _ in columns], source)
    return table.select(**{name: columns[place][1] for name, place in places.items()})


def _columns(schema: Mapping[str, pl.DataType]) -> Iterator[tuple[str, pl.Expr]]:
    for index, (name, dtype) in enumerate(schema.items()):
        yield from _members(name, pl.nth(index), dtype)


def _members(name: str, column: pl.Expr, dtype: object) -> Iterator[tuple[str, pl.Expr]]:
    yield name, column
    if isinstance(dtype, pl.Struct):
        for index, member in enumerate(dtype.fields):
            yield from _members(f"{name}.{member.name}", column.struct[index], member.dtype)


def raw_rows(selected: pl.DataFrame, fields: Fields, rows: Sequence[int]) -> list[bytes]:
    """A table's row has no bytes of its own, so it is shown as JSON."""
    names = [field.name for field in fields.columns]
    return [to_json(dict(zip(names, row, strict=True))) for row in selected[list(rows)].rows()]
