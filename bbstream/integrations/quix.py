"""A spec as a step of a Quix Streams application, which keeps the counts in its own state.

Each message is read to a count, and regrouped by the spec's `by`. The state under that key is the
saved entries of one engine, which holds just that key, or the arms compared under it.
"""

import os
from collections.abc import Callable
from operator import itemgetter
from typing import Any

import orjson
import polars as pl
from quixstreams import Application, State, message_context
from quixstreams.dataframe import StreamingDataFrame
from quixstreams.models import SerializationContext, Serializer

from bbstream.clock import wall_clock
from bbstream.engine import saving
from bbstream.engine.engine import Engine
from bbstream.engine.reports import as_dicts
from bbstream.errors import UsageError
from bbstream.events.messages import MessageDecoder, RawMessages
from bbstream.events.model import Events, key_columns
from bbstream.events.objects import to_json
from bbstream.events.reader import EventReader
from bbstream.integrations.outputs import REJECTS, REPORTS, addresses, captured
from bbstream.runtime.endpoints import STANDARD, Endpoints, resolve
from bbstream.runtime.ledger import RejectLog
from bbstream.runtime.options import Options
from bbstream.runtime.outputs import Outputs
from bbstream.spec.model import EveryEvents, Spec
from bbstream.spec.variables import bind

__all__ = ["reports"]

# What passes between the steps: a count or a message, as its `kind`, `key` and `value`.
_Item = dict[str, Any]
_COUNT = "count"


def reports(spec: Spec, events: StreamingDataFrame, app: Application) -> StreamingDataFrame:
    """Count `events`, which stand in for the spec's `from`, and return the reports as dicts.

    Reports, alerts and rejects also go to the topics that the spec names, through `app`.
    """
    spec = bind(spec, os.environ)
    endpoints = resolve(spec, Options(inputs=STANDARD))
    _check(spec, endpoints)
    step = _Step(spec, endpoints)
    read = events.apply(step.read, metadata=True, expand=True)
    counts = _of_kind(read, _COUNT).group_by(itemgetter("key"), name=f"bbstream-{spec.name}")
    evaluated = counts.apply(step.evaluate, stateful=True, expand=True)
    for kind, address in addresses(endpoints).items():
        if address.kind == "kafka":
            topic = app.topic(address.names[0], key_serializer="str", value_serializer=_Value())
            _of_kind(read if kind == REJECTS else evaluated, kind).to_topic(
                topic, itemgetter("key")
            )
    return _of_kind(evaluated, REPORTS).apply(itemgetter("value"))


class _Step:
    def __init__(self, spec: Spec, endpoints: Endpoints) -> None:
        self._spec = spec
        self._endpoints = endpoints
        self._decoder = MessageDecoder(EventReader(spec))
        self._reject_log = RejectLog()

    def read(self, value: Any, key: Any, timestamp: int, _headers: Any) -> list[_Item]:
        place = message_context()
        runs = [(place.topic, place.partition, 0)]
        message = RawMessages([_bytes(value)], runs, [place.offset], [_bytes(key)], [timestamp])
        events = self._decoder.decode(message)
        if self._spec.is_timed:  # a spare engine rejects what is dated in the future
            events = Engine(self._spec, is_live=True).feed(events, wall_clock())
        self._reject_log.note(events)
        if events.rejected.height:
            return self._sent(lambda outputs: outputs.reject(self._spec.name, events))
        by = key_columns(self._spec)[: len(self._spec.by)]
        return [
            {"kind": _COUNT, "key": orjson.dumps([row[name] for name in by]).decode(), "value": row}
            for row in events.accepted.to_dicts()
        ]

    def evaluate(self, count: _Item, state: State[str, Any]) -> list[_Item]:
        engine, now = self._engine(state), wall_clock()
        keys = dict.fromkeys(key_columns(self._spec), pl.String)
        accepted = pl.DataFrame([count["value"]], schema_overrides=keys)
        engine.feed(Events(accepted, pl.DataFrame(), pl.DataFrame(), lambda _: []), now)
        engine.pause(now)
        items = self._sent(lambda outputs: _report(engine, outputs))
        entries = {name: value.decode() for name, value in saving.snapshot(engine).items()}
        # The header holds the spec's text, which would swell the changelog if sent each time.
        if (header := entries.pop(saving.HEADER)) != state.get("header"):
            state.set("header", header)
        state.set("entries", entries)
        return items

    def _engine(self, state: State[str, Any]) -> Engine:
        if (header := state.get("header")) is None:
            return Engine(self._spec)
        saved = {saving.HEADER: header, **state.get("entries", {})}
        try:
            return saving.restore(self._spec, {name: text.encode() for name, text in saved.items()})
        except UsageError as error:
            raise UsageError(
                "The spec has changed what it counts, so the saved counts no longer apply. "
                "Undo the edit, or use a new consumer group to count again from the start."
            ) from error

    def _sent(self, send: Callable[[Outputs], None]) -> list[_Item]:
        return [
            {"kind": kind, "key": key, "value": value}
            for kind, messages in captured(self._endpoints, send)
            for key, value in zip(messages.keys(), as_dicts(messages.frame), strict=True)
        ]


class _Value(Serializer):
    """Of an item, only its value is sent."""

    def __call__(self, value: _Item, ctx: SerializationContext) -> bytes:
        return orjson.dumps(value["value"])


def _check(spec: Spec, endpoints: Endpoints) -> None:
    if spec.window or not isinstance(spec.emit, EveryEvents | None):
        raise UsageError(
            "A Quix Streams step runs only when a message comes, so a quiet key would never be "
            "reported under `window`, `emit every DURATION` or `emit at end`. Use `decay` and "
            "`emit every N events`, or `bbstream run`."
        )
    if any(each.kind == "file" and each is not STANDARD for each in endpoints.outputs):
        raise UsageError("A Quix Streams step writes no files. Name Kafka topics as the outputs.")


def _of_kind(items: StreamingDataFrame, kind: str) -> StreamingDataFrame:
    return items.filter(lambda item: item["kind"] == kind)


def _report(engine: Engine, outputs: Outputs) -> None:
    for chunk in engine.drain():
        outputs.report(chunk)


def _bytes(value: Any) -> bytes | None:
    """Undo the topic's deserializer."""
    if value is None or isinstance(value, bytes):
        return value
    return value.encode() if isinstance(value, str) else to_json(value)
