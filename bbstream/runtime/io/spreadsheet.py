"""Flattens reports into a table with a column for each number, and escapes text for Excel."""

from collections import Counter
from collections.abc import Callable, Iterator

import polars as pl

from bbstream.errors import UsageError
from bbstream.spec.columns import report_columns
from bbstream.spec.model import Spec

# Text that a spreadsheet would run as a formula, or turn into a number, a date or a boolean.
_NEEDS_ESCAPE = (
    r"(?i)^\s*(?:[=+\-@'\t\r]|[.,($€£]?\d|(?:true|false)\s*$"
    r"|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[ /.-]?\d)|^[\t\r]"
)


def as_flat_table(
    spec: Spec, reports: pl.DataFrame, escape: Callable[[pl.Series], pl.Series] = lambda text: text
) -> pl.DataFrame:
    cells: list[pl.Series] = []
    for column in report_columns(spec):
        values = reports[column.name]
        if column.parts and isinstance(values.dtype, pl.Array):
            values = values.arr.to_struct(column.parts)
        cells += map(escape, _flattened(values)) if column.is_users_text else _flattened(values)
    for name, count in Counter(cell.name for cell in cells).items():
        if count > 1:
            raise UsageError(
                f"Two columns of the table would be named {name}. Give the field another name "
                "with `as`."
            )
    return pl.DataFrame(cells)


def as_text(cells: pl.Series) -> pl.Series:
    """Add a leading apostrophe where it is needed, which is how spreadsheets mark text."""
    return cells.zip_with(~cells.str.contains(_NEEDS_ESCAPE).fill_null(False), "'" + cells)


def _flattened(column: pl.Series) -> Iterator[pl.Series]:
    name, dtype = column.name, column.dtype
    if isinstance(dtype, pl.Struct):
        for member in column.struct.unnest():
            yield from _flattened(member.alias(f"{name}.{member.name}"))
    elif isinstance(dtype, pl.Array):
        for index in range(dtype.size):
            yield from _flattened(column.arr.get(index).alias(f"{name}.{index}"))
    elif isinstance(dtype, pl.List):
        # A list of intervals varies in length from row to row, so write it in one cell, as JSON.
        encoded = column.alias("v").to_frame().to_struct().struct.json_encode()
        yield encoded.str.strip_prefix('{"v":').str.strip_suffix("}").alias(name)
    else:
        yield column
