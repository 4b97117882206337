"""Prints the results of `backtest` and `blame` for other programs, as JSON lines or CSV."""

from collections.abc import Iterable

import click
import orjson
import polars as pl

from bbstream.clock import POLARS_TIMESTAMP
from bbstream.runtime.io.spreadsheet import as_text


def echo_json(rows: Iterable[object]) -> None:
    style = orjson.OPT_UTC_Z | orjson.OPT_APPEND_NEWLINE
    click.echo(b"".join(orjson.dumps(row, option=style) for row in rows), nl=False)


def echo_csv(table: pl.DataFrame) -> None:
    """Prints a table whose text a spreadsheet will keep as text."""
    table = table.with_columns(map(as_text, table.select(pl.col(pl.String))))
    click.echo(table.write_csv(datetime_format=POLARS_TIMESTAMP).encode(), nl=False)
