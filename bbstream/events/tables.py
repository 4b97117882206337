"""Reads typed tables: Parquet files, data frames and arrays. Each becomes a Polars frame first."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import orjson
import polars as pl

from bbstream.events.fields import Fields
from bbstream.events.json.objects import to_json


def select_fields(table: pl.LazyFrame, fields: Fields, source: str) -> pl.LazyFrame:
    """The table's columns that the spec reads, under our names for them."""
    schema = table.collect_schema()
    members = (_members(name, pl.nth(i), schema[name], fields) for i, name in enumerate(schema))
    columns = list(chain.from_iterable(members))
    places = fields.locate([name for name, _ in columns], source)
    chosen = {name: columns[place][1] for name, place in places.items()}
    absent = pl.repeat(None, pl.len(), dtype=pl.String)
    return table.select(**{name: chosen.get(name, absent) for name in fields.columns.values()})


def _members(
    name: str, column: pl.Expr, dtype: object, fields: Fields
) -> Iterator[tuple[str, pl.Expr]]:
    yield name, column
    if isinstance(dtype, pl.Struct):
        for index, each in enumerate(dtype.fields):
            yield from _members(f"{name}.{each.name}", column.struct[index], each.dtype, fields)
    elif isinstance(dtype, pl.Map) and dtype.key == pl.String:
        yield from ((f"{name}.{key}", column.map.get(key)) for key in fields.inside(name))
    elif isinstance(dtype, pl.List | pl.Array):
        for place in fields.places_in(name):
            element = column.cast(pl.List(dtype.inner)).list.get(place, null_on_oob=True)
            yield from _members(f"{name}[{place}]", element, dtype.inner, fields)


def raw_rows(selected: pl.DataFrame, fields: Fields, rows: Sequence[int]) -> list[bytes]:
    """A table's row has no bytes of its own, so it is shown as JSON."""
    names = [field.name for field in fields.columns]
    return [to_json(dict(zip(names, row, strict=True))) for row in selected[list(rows)].rows()]


def as_table(data: Any, fields: Fields) -> pl.LazyFrame | None:
    """Converts an array or data frame to Polars. Other data gives None, to be read item by item."""
    if isinstance(data, np.ndarray):
        is_table = data.dtype != object and (data.ndim == 1 or data.shape[1:] == (1,))
        if not is_table:
            return None
        return pl.LazyFrame(data if data.dtype.names else {"value": data.ravel()})
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return data.lazy()
    if type(data).__module__.partition(".")[0] == "pandas" and hasattr(data, "reset_index"):
        is_items = data.ndim == 1 and data.dtype == object
        return None if is_items else _from_pandas(data, fields)
    if not (hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__")):
        return None
    rows = pl.Series(data)
    return (rows.struct.unnest() if rows.dtype == pl.Struct else rows.to_frame("value")).lazy()


def _from_pandas(data: Any, fields: Fields) -> pl.LazyFrame:
    """Converts only the columns in use, one by one, so no column changes how another is read."""
    if data.ndim == 1:
        data = data.to_frame(data.name if fields.may_use(str(data.name)) else "value")
    columns = [(str(name), values) for name, values in data.items()]
    levels = (name for name in data.index.names if name is not None and name not in data.columns)
    columns += ((str(n), data.index.get_level_values(n)) for n in levels if fields.may_use(str(n)))
    unused = pl.Series(dtype=pl.Null).clear(len(data))
    return pl.LazyFrame(
        (_series(values) if len(columns) == 1 or fields.may_use(name) else unused).alias(name)
        for name, values in columns
    )


def _series(values: Any) -> pl.Series:
    kind = getattr(getattr(values.dtype, "categories", values), "dtype", None)
    if type(kind).__name__ not in ("IntervalDtype", "PeriodDtype"):
        try:
            return pl.Series(values.reset_index(drop=True) if hasattr(values, "index") else values)
        except (ImportError, TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
            pass
    # Polars can't convert this column, so each value is read through JSON, as in a dict.
    lines = b"\n".join(to_json({"v": value}) for value in values)
    if all(isinstance(value, dict | None) for value in map(_member, lines.splitlines())):
        return pl.read_ndjson(lines, infer_schema_length=None)["v"]
    return pl.read_ndjson(lines, schema={"v": pl.String})["v"]


def _member(line: bytes) -> object:
    return orjson.loads(line)["v"]
