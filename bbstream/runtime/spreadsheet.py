"""Reports as spreadsheet cells: one column a number, and users' text stays text."""

from collections.abc import Iterator

import polars as pl

from bbstream.spec.measures import PARTS, Shape
from bbstream.spec.model import Spec

# What a spreadsheet would run as a formula, or turn into a number, a date or a boolean.
_NOT_LEFT_ALONE = (
    r"(?i)^\s*(?:[=+\-@'\t\r]|[.,($€£]?\d|(?:true|false)\s*$"
    r"|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[ /.-]?\d)|^[\t\r]"
)


def as_cells(spec: Spec, reports: pl.DataFrame) -> pl.DataFrame:
    reports = reports.with_columns(
        reports[item.name].arr.to_struct(PARTS[Shape.INTERVAL])
        for item in spec.report
        if item.measure.definition.shape is Shape.INTERVAL
    )
    return pl.DataFrame([cell for column in reports for cell in _flattened(column)])


def _flattened(column: pl.Series) -> Iterator[pl.Series]:
    name, dtype = column.name, column.dtype
    if isinstance(dtype, pl.Struct):
        for member in column.struct.unnest():
            yield from _flattened(member.alias(f"{name}.{member.name}"))
    elif isinstance(dtype, pl.Array):
        for index in range(dtype.size):
            yield from _flattened(column.arr.get(index).alias(f"{name}.{index}"))
    elif isinstance(dtype, pl.List):
        # The number of intervals varies from row to row, so they share a cell, as JSON.
        encoded = column.alias("v").to_frame().to_struct().struct.json_encode()
        yield encoded.str.strip_prefix('{"v":').str.strip_suffix("}").alias(name)
    elif name == "spec" or name.startswith("key."):
        # A leading apostrophe is how spreadsheets mark text.
        yield column.zip_with(~column.str.contains(_NOT_LEFT_ALONE).fill_null(False), "'" + column)
    else:
        yield column
