"""A spec as a step of a Quix Streams application, which keeps the counts in its own state.

Each message becomes a count, and the counts are regrouped by the spec's `by`. Quix's state for a
`by` value is the snapshot of an engine that holds only that value, with all of its arms.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

import orjson
import polars as pl
from quixstreams import Application, State, message_context
from quixstreams.dataframe import StreamingDataFrame
from quixstreams.models import SerializationContext, Serializer

from bbstream.clock import wall_clock
from bbstream.engine import HEADER, DistributedEngine, Engine, Key, as_dicts, key_of, saved_spec
from bbstream.errors import UsageError
from bbstream.events.json.objects import to_json
from bbstream.events.messages import MessageDecoder, RawMessages
from bbstream.events.model import Events, Origin, grouping_columns, key_columns
from bbstream.events.reader import EventReader
from bbstream.integrations.hosts import check_plain_alerts, check_source, warn_of_blame
from bbstream.integrations.quix.batching import Message, in_batches
from bbstream.runtime.io.endpoints import REJECTS, REPORTS, STANDARD, Endpoints, resolve
from bbstream.runtime.io.outputs import KAFKA_MAX_BYTES, Routed, reject_messages, report_messages
from bbstream.runtime.monitors.reports import AlertLog
from bbstream.runtime.options import Options
from bbstream.runtime.records import RejectLog
from bbstream.spec.model import EveryEvents, Spec
from bbstream.spec.variables import bind

# What our Quix operators pass on: an event's counts or an output message, as {kind, key, value}.
_Item = dict[str, Any]
_COUNT = "count"
_HOST = "A Quix Streams step"


def reports(spec: Spec, events: StreamingDataFrame, app: Application) -> StreamingDataFrame:
    """Count `events`, which stand in for the spec's `from`, and return the reports as dicts.

    Reports, alerts and rejects also go to the topics that the spec names, through `app`.
    """
    spec = bind(spec)
    check_source(spec.source, _HOST)
    warn_of_blame(spec, _HOST)
    endpoints = resolve(spec, Options(inputs=STANDARD))
    _check(spec, endpoints)
    rejects = _Rejects(spec, REJECTS in endpoints.outputs)
    read = in_batches(events, app, _MessageReader(spec, rejects))
    counts = _of_kind(read, _COUNT).group_by(itemgetter("key"), name=f"bbstream-{spec.name}")
    with_state = counts.apply(lambda item, state: (item["value"], state), stateful=True)
    evaluated = in_batches(with_state, app, _KeyCounter(spec, rejects))
    for kind, address in endpoints.outputs.items():
        for name in address.topics:
            topic = app.topic(name, key_serializer="str", value_serializer=_ValueSerializer())
            for items in (read, evaluated) if kind == REJECTS else (evaluated,):
                _of_kind(items, kind).to_topic(topic, itemgetter("key"))
    return _of_kind(evaluated, REPORTS).apply(itemgetter("value"))


class _Rejects:
    """Logs a batch's rejects, and turns them into items if the spec has `rejects to`."""

    def __init__(self, spec: Spec, are_kept: bool) -> None:
        self._name = spec.name
        self._are_kept = are_kept
        self._log = RejectLog()

    def of(self, events: Events) -> Iterator[tuple[int, _Item]]:
        self._log.note(events.rejected.height, events.rejects)
        if self._are_kept:
            indices = events.records_of(events.rejected["row"])
            for index, reject in zip(indices, events.rejects(), strict=True):
                for item in _items(reject_messages(self._name, [reject], KAFKA_MAX_BYTES)):
                    yield index, item


class _MessageReader:
    """Turns messages into counts and rejects."""

    def __init__(self, spec: Spec, rejects: _Rejects) -> None:
        self._spec = spec
        self._rejects = rejects
        self._decoder = MessageDecoder(EventReader(spec))

    def __call__(self, messages: list[Message]) -> Iterator[tuple[int, _Item]]:
        events = self._decoder.decode(_raw(messages))
        events = DistributedEngine(self._spec, is_live=True).combiner().check(events, wall_clock())
        by = key_columns(self._spec)[: len(self._spec.by)]
        indices = events.records_of(events.accepted["row"])
        for index, row in zip(indices, events.accepted.to_dicts(), strict=True):
            group = orjson.dumps([row[name] for name in by]).decode()
            yield index, {"kind": _COUNT, "key": group, "value": row}
        yield from self._rejects.of(events)


class _KeyCounter:
    """Adds events' counts to their keys' saved state, and yields the reports and alert changes."""

    def __init__(self, spec: Spec, rejects: _Rejects) -> None:
        self._rejects = rejects
        self._spec = replace(spec, emit=spec.emit or EveryEvents(1))
        self._unkeyed = {name: value.decode() for name, value in Engine(spec).snapshot().items()}
        self._alert_log = AlertLog()

    def __call__(self, messages: list[Message]) -> Iterator[tuple[int, _Item]]:
        """Count a batch. Keys that were saved under the same spec share one engine, for speed."""
        indices: dict[str, list[int]] = defaultdict(list)
        for index, message in enumerate(messages):
            indices[message.key].append(index)
        while indices:
            alike: dict[str, list[int]] = defaultdict(list)
            for key, own in list(indices.items()):
                header = messages[own[0]].value[1].get("header", self._unkeyed[HEADER])
                # After a spec edit, a key is reported at its next event, so count that event alone.
                is_edited = saved_spec({HEADER: header.encode()}).revision != self._spec.revision
                alike[header] += [own.pop(0)] if is_edited and own[1:] else indices.pop(key)
            for header, chosen in alike.items():
                yield from self._count(header, {index: messages[index] for index in sorted(chosen)})

    def _count(self, header: str, messages: dict[int, Message]) -> Iterator[tuple[int, _Item]]:
        counts = {index: message.value[0] for index, message in messages.items()}
        columns = key_columns(self._spec)
        last = {self._group([row[c] for c in columns]): index for index, row in counts.items()}
        states = {group: messages[index].value[1] for group, index in last.items()}
        engine = self._restored(header, list(states.values()))
        texts = dict.fromkeys([*columns, *grouping_columns(self._spec)], pl.String)
        rows = pl.DataFrame([*counts.values()], schema_overrides=texts)
        rows = rows.with_columns(row=pl.Series([*counts]))
        none = rows.select("row", reason=pl.lit("")).clear()
        events = engine.admit(Events(rows, none, none, partial(_origins, messages)))
        yield from self._rejects.of(events)
        engine.merge(events.accepted)
        engine.pause(wall_clock())
        for batch in engine.drain():
            self._alert_log.observe(batch)
            causes = [last[self._group(c.key)] if c.row is None else c.row for c in batch.counts]
            causes += [
                last[self._group(change.key)] if change.reason else causes[change.row]
                for change in batch.transitions
            ]
            yield from zip(causes, _items(report_messages(batch)), strict=True)
        self._save(engine, states)

    def _restored(self, header: str, states: list[State[str, Any]]) -> DistributedEngine:
        saved = {name: text for state in states for name, text in state.get("entries", {}).items()}
        entries = saved | self._unkeyed | {HEADER: header}
        try:
            return DistributedEngine.restore(
                self._spec, {name: text.encode() for name, text in entries.items()}
            )
        except UsageError as error:
            raise UsageError(
                "The spec has changed what it counts, so the saved counts no longer apply. "
                "Undo the edit, or use a new consumer group to count again from the start."
            ) from error

    def _save(self, engine: Engine, states: dict[Key, State[str, Any]]) -> None:
        snapshot = {name: value.decode() for name, value in engine.snapshot().items()}
        unkeyed = {name: text for name, text in self._unkeyed.items() if name != HEADER}
        entries = {group: dict(unkeyed) for group in states}
        for name, text in snapshot.items():
            if (key := key_of(name)) is not None:
                entries[self._group(key)][name] = text
        for group, state in states.items():
            state.set("entries", entries[group])
            # The header holds the spec's text, which would swell the changelog if sent each time.
            if state.get("header") != snapshot[HEADER]:
                state.set("header", snapshot[HEADER])

    def _group(self, key: Sequence[str | None]) -> Key:
        return tuple(key[: len(self._spec.by)])


class _ValueSerializer(Serializer):
    """Serializes only an item's `value`, since its `kind` and `key` are just for routing."""

    def __call__(self, value: _Item, ctx: SerializationContext) -> bytes:
        return orjson.dumps(value["value"])


def _check(spec: Spec, endpoints: Endpoints) -> None:
    if spec.window or not isinstance(spec.emit, EveryEvents | None):
        raise UsageError(
            "A Quix Streams step runs only when a message comes, so a quiet key would never be "
            "reported under `window`, `emit every DURATION` or `emit at end`. Use `decay` and "
            "`emit every N events`, or `bbstream run`."
        )
    check_plain_alerts(endpoints, _HOST)
    if spec.has_memory or spec.line_format == "cri":
        raise UsageError(
            "A Quix Streams step keeps only each key's counts, so it can't remember the earlier "
            "events that `per`, `cumulative` and `parse as cri` need. Use `bbstream run`."
        )
    if spec.cluster:
        raise UsageError(
            "A Quix Streams step rewrites all of a key's state at each commit, so it can't keep "
            "the counts of every user that `cluster` needs. Use `bbstream run`."
        )
    if spec.requirements:
        raise UsageError(
            "A Quix Streams step has no end and no check route, so it can't judge `require`. "
            "Remove it, or use `bbstream run`."
        )
    if spec.forget:
        raise UsageError(
            "A Quix Streams step runs only when a key has a message, so it can't `forget` a quiet "
            "one. Use `bbstream run`."
        )
    if any(not each.topics and each is not STANDARD for each in endpoints.outputs.values()):
        raise UsageError("A Quix Streams step writes no files. Name Kafka topics as the outputs.")


def _of_kind(items: StreamingDataFrame, kind: str) -> StreamingDataFrame:
    return items.filter(lambda item: item["kind"] == kind)


def _items(routed: Routed) -> Iterator[_Item]:
    for kind, messages in routed:
        for key, value in zip(messages.keys(), as_dicts(messages.frame), strict=True):
            yield {"kind": kind, "key": key, "value": value}


def _origins(messages: dict[int, Message], indices: Sequence[int]) -> list[Origin]:
    """Where rejects came from. The raw messages are gone after `group_by`, so quote the counts."""
    origins = []
    for message in map(messages.__getitem__, indices):
        at = message.context.run(message_context)
        raw = orjson.dumps(message.value[0])
        origins.append(Origin(at.topic, f"{at.topic}/{at.partition}/", at.offset, raw))
    return origins


def _raw(messages: list[Message]) -> RawMessages:
    contexts = [message.context.run(message_context) for message in messages]
    runs = groupby(enumerate(contexts), lambda pair: (pair[1].topic, pair[1].partition))
    return RawMessages(
        values=[_bytes(message.value) for message in messages],
        runs=[(topic, partition, next(run)[0]) for (topic, partition), run in runs],
        offsets=[context.offset for context in contexts],
        keys=[_bytes(message.key) for message in messages],
        times=[message.timestamp for message in messages],
        headers=[
            [(name, _bytes(v)) for name, v in _pairs(message.headers)] for message in messages
        ],
    )


def _pairs(headers: Any) -> Any:
    return headers.items() if isinstance(headers, dict) else headers or ()


def _bytes(value: Any) -> bytes | None:
    """Undo the topic's deserializer."""
    if value is None or isinstance(value, bytes):
        return value
    return value.encode() if isinstance(value, str) else to_json(value)
