"""Sends reports, alert changes and rejects, each to its own destination."""

import base64
import logging
from collections.abc import Callable, Iterator
from functools import partial

import orjson
import polars as pl

from bbstream.connectors.protocols import Messages, Sink
from bbstream.engine.reports import Reports, message_keys
from bbstream.events.model import Events
from bbstream.runtime.endpoints import Endpoints
from bbstream.runtime.ledger import Allowance
from bbstream.spec.model import Address

logger = logging.getLogger(__name__)


class Outputs:
    def __init__(
        self, endpoints: Endpoints, reports: Sink, open_sink: Callable[[Address], Sink]
    ) -> None:
        self._reports = reports
        self._alerts = open_sink(endpoints.alerts) if endpoints.alerts else None
        self._rejects = open_sink(endpoints.rejects) if endpoints.rejects else None
        sinks = filter(None, (self._reports, self._alerts, self._rejects))
        self._sinks = list(zip(endpoints.outputs, sinks, strict=True))
        self._allowance = Allowance()
        self.unsynced = 0

    def report(self, reports: Reports) -> None:
        self._send(self._reports, reports.frame, partial(message_keys, reports.frame))
        if not reports.transitions:
            return
        changes = reports.alerts
        if self._alerts:
            self._send(self._alerts, changes, partial(message_keys, changes))
        shown = changes.head(self._allowance.take(changes.height))
        for alert, state, key in zip(shown["alert"], shown["state"], shown["key"], strict=True):
            subject = f" for {orjson.dumps(key).decode()}" if key else ""
            logger.info("Alert %s%s is now %s.", alert, subject, state)

    def reject(self, spec_name: str, events: Events) -> None:
        if self._rejects and events.rejected.height:
            for frame in _reject_frames(spec_name, events):
                self._send(self._rejects, frame, partial(_reject_keys, frame))

    def sync(self) -> dict[str, int]:
        """Make everything durable, and return each file's length."""
        lengths = {address.names[0]: sink.sync() for address, sink in self._sinks}
        self.unsynced = 0
        return {name: length for name, length in lengths.items() if length is not None}

    def _send(self, sink: Sink, frame: pl.DataFrame, keys: Callable[[], pl.Series]) -> None:
        sink.write(Messages(frame, keys))
        self.unsynced += frame.height


def _reject_frames(spec_name: str, events: Events) -> Iterator[pl.DataFrame]:
    rows: dict[str, list[tuple[str, ...]]] = {"raw": [], "raw_base64": []}
    origins = events.origins(events.rejected["row"].to_list())
    for origin, reason in zip(origins, events.rejected["reason"].to_list(), strict=True):
        try:
            field, raw = "raw", origin.raw.decode()
        except UnicodeDecodeError:
            field, raw = "raw_base64", base64.b64encode(origin.raw).decode()
        rows[field].append((spec_name, origin.source, origin.position, reason, raw))
    for field, found in rows.items():
        if found:
            yield pl.DataFrame(found, ["spec", "source", "position", "reason", field], orient="row")


def _reject_keys(frame: pl.DataFrame) -> pl.Series:
    return frame.select("position", "source", "spec").to_struct().struct.json_encode()
