"""A backtest's incidents and keys as JSON objects, and as flat tables."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import polars as pl

from bbstream.backtest.result import Backtest
from bbstream.clock import POLARS_TIMESTAMP, timestamp
from bbstream.spec.durations import SECOND

Row = dict[str, Any]

_INCIDENT_COLUMNS = {
    **dict.fromkeys(["alert", "start", "end"], pl.String),
    **dict.fromkeys(["n", "failures"], pl.Int64),
}
_KEY_COLUMNS = {
    **dict.fromkeys(["n", "failures"], pl.Int64),
    **dict.fromkeys(["rate", "objective", "budget_spent"], pl.Float64),
    "incidents": pl.Int64,
    "incident_seconds": pl.Float64,
}


def incident_rows(result: Backtest) -> Iterator[Row]:
    for each in result.incidents:
        yield {
            "key": each.named_key,
            "alert": each.alert,
            "start": timestamp(each.start),
            "end": None if each.end is None else timestamp(each.end),
            "n": each.n,
            "failures": each.failures,
            **({"change": each.change.value} if each.change else {}),
        }


def key_rows(result: Backtest) -> Iterator[Row]:
    for each in result.keys:
        yield {
            "key": result.spec.named(each.key),
            "n": each.n,
            "failures": each.failures,
            "rate": each.rate,
            "objective": each.objective,
            "budget_spent": each.budget_spent,
            "incidents": len(each.incidents),
            "incident_seconds": each.time_open / SECOND,
        }


def incident_table(result: Backtest) -> pl.DataFrame:
    columns = _INCIDENT_COLUMNS | ({"change": pl.String} if result.old else {})
    times = pl.col("start", "end").str.to_datetime(POLARS_TIMESTAMP, time_unit="us")
    table = _flat(incident_rows(result), result.key_fields, columns)
    return table.with_columns(times.dt.replace_time_zone("UTC"))


def key_table(result: Backtest) -> pl.DataFrame:
    return _flat(key_rows(result), result.spec.key_names, _KEY_COLUMNS)


def _flat(rows: Iterable[Row], fields: Sequence[str], columns: Mapping[str, Any]) -> pl.DataFrame:
    """Gives each key field a column, named as in a table of reports."""
    schema = {**{f"key.{name}": pl.String for name in fields}, **columns}
    cells = [(*map(row["key"].get, fields), *map(row.get, columns)) for row in rows]
    return pl.DataFrame(cells, schema, orient="row")
