"""Raw samples: asking for a range of them, and decoding the reply into arrays."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from bbstream.connectors.prometheus.client import Client, Unavailable, over

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

_NO_VALUES = msgspec.Raw(b"[]")
_COLUMNS = {"result": pl.Int32, "time": pl.Float64, "value": pl.Float64}


class Result(msgspec.Struct, gc=False):
    """One series of a reply, as JSON text."""

    metric: msgspec.Raw
    values: msgspec.Raw = _NO_VALUES
    histograms: msgspec.Raw = _NO_VALUES


class Samples(NamedTuple):
    """Samples as parallel arrays. Each series' samples are together, and in the order of time."""

    series: Ints
    time: Ints  # milliseconds
    value: Floats

    def take(self, rows: Mask | Ints) -> "Samples":
        if rows.dtype == bool and rows.all():
            return self
        return Samples(self.series[rows], self.time[rows], self.value[rows])

    def plus(self, other: "Samples") -> "Samples":
        if not len(other.time):
            return self
        return Samples(*(np.r_[own, more] for own, more in zip(self, other, strict=True)))


def fetch(client: Client, selector: str, start: int, end: int) -> list[Result]:
    """The series with samples from `start` to `end`, both included.

    Prometheus 2 includes a range's start and 3 doesn't, so version 2 may send a millisecond more.
    """
    return client.query(over(selector, end - start + 1), end, Result)


def fetch_soon(
    client: Client, selectors: Sequence[str], start: int, end: int
) -> Future[list[Result]]:
    """Fetch on a daemon thread. An executor's thread would delay the exit until the query ends."""
    future = Future[list[Result]]()

    def work() -> None:
        try:
            future.set_result(
                [own for each in selectors for own in fetch(client, each, start, end)]
            )
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, name="bbstream-fetch", daemon=True).start()
    return future


def decode(results: Sequence[Result], series: Ints) -> Samples:
    """Read the results' samples. `series` has each result's series number.

    `[[1,"5"],[2,"6"]]` is nearly CSV whose lines end in `]`, and Polars reads that several times
    faster than a JSON decoder makes lists. Each result's first line starts with its number.
    """
    parts: list[bytes | memoryview] = []
    for number, result in enumerate(results):
        values = memoryview(result.values)
        if len(values) > len(b"[[0,0]]"):
            parts += b"%d," % number, values[:-1]
    if not parts:
        return Samples(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))
    text = b"".join(parts).translate(None, b'[" \t\r\n')
    try:
        table = pl.read_csv(text, has_header=False, schema=_COLUMNS, eol_char="]", quote_char=None)
    except pl.exceptions.PolarsError:
        raise Unavailable("Prometheus sends samples that can't be read") from None
    numbers = table["result"].forward_fill().to_numpy()
    times = np.rint(table["time"].to_numpy() * 1000).astype(np.int64)
    return Samples(series[numbers], times, table["value"].to_numpy())


def keyed(group: Ints, time: Ints) -> Ints:
    """Pack group and time into one sortable number. Times fit in 42 bits until the year 2109."""
    return (group << 42) + time


def run_starts(values: Ints) -> Mask:
    """Where each run of equal values starts."""
    is_start = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=is_start[1:])
    return is_start
