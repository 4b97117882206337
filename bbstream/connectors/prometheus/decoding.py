"""Turns the rises of counters into events for a spec, or into lines for `bbstream record`."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Protocol, TypeVar

import numpy as np
import orjson
import polars as pl

from bbstream.clock import as_datetime
from bbstream.connectors.prometheus import spec_checks
from bbstream.connectors.prometheus.client import Client
from bbstream.connectors.prometheus.options import ReadOptions
from bbstream.connectors.prometheus.rises import Rises
from bbstream.connectors.prometheus.rows import Rows
from bbstream.connectors.prometheus.series import NAME, Labels, SeriesTable
from bbstream.events.fields import TIME
from bbstream.events.model import Events, Origin
from bbstream.events.reader import EventReader
from bbstream.events.records import Records
from bbstream.spec.builtins import GONE_QUIET
from bbstream.spec.model import RISE

PARTITION = "prometheus"

T_co = TypeVar("T_co", covariant=True)


class RiseDecoder(Protocol[T_co]):
    """Turns the rises of one range into what `poll` returns. It runs on the reading thread."""

    options: ReadOptions

    def check(self, client: Client, metrics: Collection[str], now: int) -> None:
        """Fail or warn if the `metrics` that the selectors match don't suit this decoder."""

    def decode(self, table: SeriesTable, rises: Rises, start: int, end: int, is_last: bool) -> T_co:
        """Decode the counters' increases from `start` to `end`, which are in milliseconds."""


class EventDecoder:
    def __init__(self, reader: EventReader, selectors: Sequence[str]) -> None:
        """`selectors` is empty when the rises come from a recording."""
        spec, self._reader, self._selectors = reader.spec, reader, selectors
        self._rows = rows = Rows(spec, reader.fields)
        self.options = ReadOptions(
            window=spec.window,
            judges_silence=any(alert.builtin == GONE_QUIET for alert in spec.alerts),
            labels=rows.counted_labels,
            keys={field.name for field in spec.event_key_fields},
            summed={field.name for field in rows.metrics},
            may_lack={each.part.name for each in rows.counts if each.is_failures},
            warnings=reader.warnings,
        )
        self._known: Sequence[Labels] = ()
        reader.fields.saw([TIME, RISE, *rows.metrics])

    def check(self, client: Client, metrics: Collection[str], now: int) -> None:
        spec_checks.check_metrics(client, self._selectors, self.options, metrics, now)

    def decode(
        self, table: SeriesTable, rises: Rises, start: int, end: int, is_last: bool
    ) -> Events:
        reader, columns = self._reader, self._reader.fields.columns
        if table.labels is not self._known:
            self._known = table.labels
            self._check_labels(table)
        rows = self._rows.of(table, rises, start, None if is_last else end)
        stamps = rows["time"].to_numpy() * 1000
        frame = rows.select(name for name in columns.values() if name in rows).with_columns(
            row=np.arange(rows.height)
        )
        if TIME in columns:
            frame = frame.with_columns(pl.Series(columns[TIME], stamps, pl.Datetime("us")))

        def origins(wanted: Sequence[int]) -> list[Origin]:
            names = {column: field.name for field, column in columns.items() if column in rows}
            shown = rows[list(wanted)].select(*names).rename(names).iter_rows(named=True)
            times = (int(stamps[row]) // 1000 for row in wanted)
            return [
                Origin(PARTITION, "time ", time // 1000, _line(time, fields))
                for time, fields in zip(times, shown, strict=True)
            ]

        events = reader.read(Records(frame), origins)
        return replace(
            events, partitions=((PARTITION, 0),), stamps=stamps, complete_until=end * 1000
        )

    def _check_labels(self, table: SeriesTable) -> None:
        reader = self._reader
        counted = [table.labels[each] for each in np.flatnonzero(~table.traits["is_up"])]
        names = {name for labels in counted for name in labels}
        reader.fields.saw_names(names - {NAME})
        reader.fields.saw(field for field in reader.fields.columns if field.name in names)
        if self._selectors:  # don't check a recording, as it lacks the buckets that never rose
            spec_checks.check_series(reader.spec, self._rows, counted, self.options.warnings)


class Recorder:
    """Writes a JSON line for each increase of a counter: its $time, size as $count, and labels."""

    def __init__(self) -> None:
        self.options = ReadOptions()

    def check(self, client: Client, metrics: Collection[str], now: int) -> None:
        pass

    def decode(
        self, table: SeriesTable, rises: Rises, start: int, end: int, is_last: bool
    ) -> list[bytes]:
        in_order = rises.take(np.argsort(rises.time, kind="stable"))
        return [
            _line(time, {RISE.name: size} | table.labels[series]) + b"\n"
            for series, time, size in zip(*(column.tolist() for column in in_order), strict=True)
        ]


def _line(milliseconds: int, fields: dict[str, object]) -> bytes:
    time = as_datetime(milliseconds * 1000)
    return orjson.dumps({TIME.name: time} | fields, option=orjson.OPT_UTC_Z)
