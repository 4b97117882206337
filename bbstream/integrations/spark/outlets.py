"""Where the rows of reports, alerts and rejects go."""

import pickle
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Protocol

import polars as pl
from pyspark.sql import DataFrame

from bbstream.connectors.files.sink import Cells, FileSink
from bbstream.connectors.protocols import Messages, Sink
from bbstream.engine.reports import message_keys
from bbstream.integrations.outputs import REJECTS, REPORTS, addresses
from bbstream.integrations.spark.kafka import TopicOutlet
from bbstream.runtime.endpoints import Endpoints
from bbstream.runtime.options import Options
from bbstream.runtime.ranking import Order, RankedSink
from bbstream.runtime.spreadsheet import as_cells
from bbstream.spec.model import Address, Spec


class Outlet(Protocol):
    takes_json: bool

    def send(self, rows: DataFrame) -> None: ...

    def sync(self) -> dict[str, int]:
        """Make what was sent durable, and return a file's length by its absolute path."""


class DriverOutlet:
    """A file or the terminal. The driver holds one window's reports at a time, to sort them."""

    takes_json = False

    def __init__(self, sink: Sink, name: str, *, is_sorted: bool) -> None:
        self._sink = sink
        self._path = str(Path(name).resolve())
        self._is_sorted = is_sorted

    def send(self, rows: DataFrame) -> None:
        rows = rows.select("time", "value")
        if not self._is_sorted:
            for row in rows.toLocalIterator():
                self._write(pickle.loads(row.value))
            return
        width = rows.sparkSession.sparkContext.defaultParallelism
        in_order = rows.repartitionByRange(width, "time").sortWithinPartitions("time")
        for _, window in groupby(in_order.toLocalIterator(), lambda row: row.time):
            frame = pl.concat(pickle.loads(row.value) for row in window)
            self._write(frame[message_keys(frame).arg_sort()])

    def sync(self) -> dict[str, int]:
        length = self._sink.sync()
        return {} if length is None else {self._path: length}

    def _write(self, frame: pl.DataFrame) -> None:
        self._sink.write(Messages(frame, partial(message_keys, frame)))


@dataclass(frozen=True)
class Opener:
    """Opens outputs. A file is cut back to its committed length, as the rest will come again."""

    spec: Spec
    options: Options
    lengths: Mapping[str, int]
    stack: ExitStack

    def outlets(self, endpoints: Endpoints, reports: Outlet | None = None) -> dict[str, Outlet]:
        """By kind of row. `reports` stands in for the reports' address."""
        return {
            kind: reports if reports and kind == REPORTS else self._outlet(kind, address)
            for kind, address in addresses(endpoints).items()
        }

    def _outlet(self, kind: str, address: Address) -> Outlet:
        name = address.names[0]
        if address.kind == "kafka":
            with closing(self.options.kafka.connect()) as cluster:
                return TopicOutlet(cluster, name)
        sink = self._report_file(name) if kind == REPORTS else self._file(name)
        return DriverOutlet(sink, name, is_sorted=kind != REJECTS)

    def _report_file(self, name: str) -> Sink:
        form = self.options.format
        is_csv = form == "csv" if form else name.lower().endswith(".csv")
        sink = self._file(name, partial(as_cells, self.spec) if is_csv else None)
        order = Order.parse(self.spec, self.options.sort, self.options.top)
        return RankedSink(sink, order) if order else sink

    def _file(self, name: str, cells: Cells | None = None) -> Sink:
        keep = self.lengths.get(str(Path(name).resolve()), 0)
        return self.stack.enter_context(closing(FileSink(name, keep, cells)))
