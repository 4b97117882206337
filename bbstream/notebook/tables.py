"""Turns reports into a data frame of the caller's own kind."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from bbstream.clock import POLARS_TIMESTAMP
from bbstream.events.fields import Fields, loosely
from bbstream.events.model import Events, key_columns
from bbstream.events.tables import as_table
from bbstream.runtime.io.spreadsheet import as_flat_table
from bbstream.spec.columns import Schema, json_type, report_schema
from bbstream.spec.model import Spec

_SCALARS = {"string": pl.String(), "integer": pl.Int64(), "number": pl.Float64()}


def in_memory(spec: Spec, given: Any) -> Any:
    """Loads a lazy or Arrow table once, so `_typed_keys` sees the same rows as were counted."""
    fields = Fields(spec)
    if not _keys_are_columns(spec) or _is_pandas(given):
        return given
    if (table := as_table(given, fields)) is None:
        return given
    # Unused columns are not loaded. Their names stay, for the hint on a misspelt field.
    unused = [name for name in table.collect_schema() if not fields.may_use(name)]
    return table.with_columns(pl.lit(None).alias(name) for name in unused).collect()


def reports_table(spec: Spec, frames: Sequence[pl.DataFrame], given: Any, events: Events) -> Any:
    """The reports in the columns of `--format csv`: pandas if `given` is, and otherwise Polars."""
    table = _flat_table(spec, frames)
    return like(given, table, **dict(_typed_keys(spec, table, given, events)))


def like(given: Any, table: pl.DataFrame, /, **keys: Any) -> Any:
    """Convert `table` to pandas if `given` is pandas. `keys` are ready-made columns to swap in."""
    if not _is_pandas(given):
        return table.with_columns(**keys)
    pandas = sys.modules["pandas"]

    # Converting column by column needs no PyArrow.
    def converted(column: pl.Series) -> Any:
        values = column.to_numpy()
        return pandas.to_datetime(values, utc=True) if column.dtype.is_temporal() else values

    return pandas.DataFrame({column.name: converted(column) for column in table} | keys)


def _flat_table(spec: Spec, frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    columns = report_schema(spec)["properties"]
    frames = frames or [pl.DataFrame(schema={name: _dtype(s) for name, s in columns.items()})]
    table = pl.concat([as_flat_table(spec, frame) for frame in frames], how="diagonal_relaxed")
    times = (
        table[f"{name}.{part}"].str.to_datetime(POLARS_TIMESTAMP, time_zone="UTC", time_unit="us")
        for name, schema in columns.items()
        for part, member in schema.get("properties", {}).items()
        if member.get("format") == "date-time"
    )
    return table.with_columns(times)


def _typed_keys(
    spec: Spec, reports: pl.DataFrame, given: Any, events: Events
) -> Iterator[tuple[str, Any]]:
    """Yields each key column of the reports, with the values and type that it has in the input.

    The engine knows keys only as text. Parsing that text could lose a time zone or the order of
    categories, so each value is copied from an input row that had the key.
    """
    for index, (field, column) in enumerate(zip(spec.key_fields, key_columns(spec), strict=True)):
        is_column = _keys_are_columns(spec) and index != spec.outcome_index
        source = _column(given, field.name) if is_column else None
        if source is None:
            continue
        name, texts = f"key.{field.name}", events.accepted[column]
        records = pl.Series(events.records_of(events.accepted["row"]), dtype=pl.Int64)
        is_null = pl.Series(source.isna().to_numpy()) if _is_pandas(given) else source.is_null()
        # A row whose key came from a `default` has no value to copy.
        rows = pl.DataFrame({name: texts, "row": records})
        rows = rows.filter(texts.is_null() | ~is_null.gather(records)).unique(name, keep="first")
        found = reports.select(name).join(
            rows, name, "left", nulls_equal=True, maintain_order="left"
        )
        if not found["row"].has_nulls():
            indexes = found["row"].to_numpy()
            if _is_pandas(given):
                yield name, source.iloc[indexes].reset_index(drop=True)
            else:
                yield name, source[indexes]


def _column(given: Any, field: str) -> Any:
    """The column or pandas index that a field names, or None if there is none or it is text."""
    if _is_pandas(given):
        frame = given.to_frame() if given.ndim == 1 else given
        levels = (frame.index.get_level_values(n).to_series() for n in frame.index.names if n)
        columns = [*(values for _, values in frame.items()), *levels]
    else:
        columns = given.get_columns() if isinstance(given, pl.DataFrame) else []
    named = [column for column in columns if loosely(str(column.name)) == loosely(field)]
    found = min(named, key=lambda column: column.name != field, default=None)
    return None if found is None or str(found.dtype) in ("String", "str") else found


def _keys_are_columns(spec: Spec) -> bool:
    """Whether keys are whole columns. Under `each` or `parse as` they may be inside a cell."""
    return bool(spec.key_fields) and not (spec.each or spec.line_format)


def _is_pandas(given: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(given, pandas.DataFrame | pandas.Series)


def _dtype(schema: Schema) -> pl.DataType:
    match json_type(schema):
        case "object":
            return pl.Struct({name: _dtype(each) for name, each in schema["properties"].items()})
        case "array":
            items = _dtype(schema["items"])
            return pl.Array(items, schema["maxItems"]) if "maxItems" in schema else pl.List(items)
        case scalar:
            return _SCALARS[scalar]
