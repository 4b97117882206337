"""The Python that runs on the executors, each task over Arrow batches."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from operator import methodcaller
from typing import Any

import orjson
import polars as pl

from bbstream.connectors.protocols import Messages
from bbstream.engine import saving
from bbstream.engine.engine import MAX_KEYS, TOO_MANY_TRIALS, Engine
from bbstream.engine.watermark import BEGINNING, Watermark
from bbstream.engine.windows import Windows
from bbstream.errors import BbstreamError
from bbstream.events.model import Events, key_columns
from bbstream.events.objects import to_json_lines
from bbstream.events.reader import EventReader
from bbstream.integrations.outputs import captured
from bbstream.integrations.spark import rows
from bbstream.integrations.spark.records import Reread
from bbstream.integrations.spark.rows import Summary
from bbstream.runtime.endpoints import Endpoints
from bbstream.runtime.gates import GateClosed, Gates
from bbstream.runtime.ledger import Ledger
from bbstream.runtime.options import Options
from bbstream.runtime.outputs import Outputs
from bbstream.spec.conditions import Field
from bbstream.spec.model import Spec

Made = Iterator[tuple[str, pl.DataFrame]]  # rows, and their kind
# Where the rows of a source's part start: by source and part, its name and what `index` lacks.
Places = Mapping[tuple[str, int], tuple[str, int]]

REJECTS_SHOWN = 11  # one more than the log shows at once, so that it can tell of the rest
_STANDSTILL = "a partition that never moves, and so keeps the watermark where it is"


class Release(Enum):
    """Which reports a step sends. Windows that have closed go out in any case."""

    NOTHING = auto()
    CHANGED = auto()
    PAUSE = auto()
    FINISH = auto()


@dataclass(frozen=True)
class Task:
    spec: Spec
    endpoints: Endpoints
    as_json: frozenset[str]  # the kinds of output that stay on the executors
    now: int

    def run(self, work: Callable[[Iterable[pl.DataFrame], Summary], Made]) -> Any:
        """For `mapInArrow`. An error goes in the summary, as Spark would retry and garble it."""

        def over(batches: Iterable[Any]) -> Iterator[Any]:
            summary = Summary()
            try:
                for kind, made in work(map(pl.DataFrame, batches), summary):
                    summary.kinds.add(kind)
                    yield from rows.as_arrow(self.spec, kind, made)
            except BbstreamError as error:
                summary.error = error
            last = pl.DataFrame({"value": [pickle.dumps(summary)]})
            yield from rows.as_arrow(self.spec, rows.SUMMARY, last)

        return over

    def sent(self, send: Callable[[Outputs], None]) -> Made:
        """The rows for what `send` would write."""
        for kind, messages in captured(self.endpoints, send):
            yield kind, _as_json(messages) if kind in self.as_json else _pickled(messages.frame)


@dataclass(frozen=True)
class Rereading:
    """Gives the records that native expressions could not vouch for to the local reader."""

    task: Task
    reread: Reread
    places: Places
    seen: set[Field]
    watermark: int
    is_live: bool

    def __call__(self, batches: Iterable[pl.DataFrame], summary: Summary) -> Made:
        spec, reader = self.task.spec, EventReader(self.task.spec)
        reader.fields.saw(self.seen)
        for batch in batches:
            for (source, part), odd in batch.group_by("source", "part", maintain_order=True):
                name, shift = self.places[source, part]
                events = self.reread(reader, name, (odd["index"] + shift).to_list(), odd["raw"])
                events = self._timely(events, source, summary)
                _note(events, summary)
                yield rows.COUNT, _as_counts(spec, events.accepted)
                yield from self.task.sent(methodcaller("reject", spec.name, events))
        summary.seen = set(reader.fields.columns) - reader.fields.unseen

    def _timely(self, events: Events, source: str, summary: Summary) -> Events:
        """Has a spare engine reject what is late or dated in the future."""
        if not self.task.spec.is_timed:
            return events
        engine = Engine(self.task.spec, is_live=self.is_live)
        watermark = engine.course.watermark = Watermark(self.watermark, {_STANDSTILL: BEGINNING})
        events = engine.feed(replace(events, partitions=(("", 0),)), self.task.now)
        if "" in watermark.newest:
            summary.add(Summary(newest={source: watermark.newest[""]}))
        return events


@dataclass(frozen=True)
class Evaluation:
    """Restores an engine for the task's keys, feeds it their counts, drains it and saves it."""

    task: Task
    options: Options
    shared: Mapping[str, bytes]  # the entries that are not per key, as the last step left them
    watermark: Watermark
    release: Release
    is_saved: bool

    def __call__(self, batches: Iterable[pl.DataFrame], summary: Summary) -> Made:
        spec, given = self.task.spec, list(batches)
        if not given:
            return
        frame = pl.concat(given)
        saved = frame.filter(kind=rows.ENTRY).select("name", "value").iter_rows()
        entries = {**self.shared, **dict(saved)}
        engine = saving.restore(spec, entries, max_keys=self.options.max_keys or MAX_KEYS)
        gates, trials = Gates(spec, self.options), engine.course.aggregated_trials
        gates.recall(engine)
        engine.feed(_as_events(spec, frame.filter(kind=rows.COUNT)), self.task.now)
        self._release(engine)
        for reports in engine.drain():
            gates.observe(reports.sheet)
            yield from self.task.sent(methodcaller("report", reports))
        if self.is_saved:
            yield rows.ENTRY, _as_entries(engine)
        summary.keys = len(engine.counts)
        summary.trials = engine.course.aggregated_trials - trials
        summary.has_seen_baseline = engine.course.has_seen_baseline
        try:
            gates.decide(accepted=1)
        except GateClosed as verdict:
            summary.verdict = verdict

    def _release(self, engine: Engine) -> None:
        engine.course.watermark = self.watermark
        if self.release is Release.FINISH:
            engine.finish()
        elif isinstance(engine.counts, Windows):
            engine.counts.close_until(self.watermark.time)
        elif self.release is Release.PAUSE:
            engine.pause(self.task.now)
        elif self.release is Release.CHANGED:
            engine.counts.queue(changed=True, outdated=True)


def _note(events: Events, summary: Summary) -> None:
    summary.ledger += Ledger.of(events)
    shown = events.rejected.head(REJECTS_SHOWN - len(summary.first_rejects))
    origins = (each._replace(raw=b"") for each in events.origins(shown["row"].to_list()))
    summary.first_rejects += zip(origins, shown["reason"], strict=True)


def _as_counts(spec: Spec, accepted: pl.DataFrame) -> pl.DataFrame:
    names = key_columns(spec)
    return accepted.with_columns(
        key=pl.concat_list(names) if names else pl.lit([], pl.List(pl.String)),
        time=pl.col("time") if spec.is_timed else 0,
        events=1,
    )


def _as_events(spec: Spec, counts: pl.DataFrame) -> Events:
    if counts["successes"].has_nulls() or counts["failures"].has_nulls():
        raise BbstreamError(TOO_MANY_TRIALS)
    keys = {name: pl.col("key").list.get(at) for at, name in enumerate(key_columns(spec))}
    accepted = counts.select("time", "events", "successes", "failures", **keys)
    return Events(accepted.with_row_index("row"), pl.DataFrame(), pl.DataFrame(), lambda _: [])


def _as_entries(engine: Engine) -> pl.DataFrame:
    named = ((orjson.loads(name), name, value) for name, value in saving.save(engine) if value)
    keyed = [(parts[1], name, value) for parts, name, value in named if len(parts) > 1]
    columns = {"key": pl.List(pl.String), "name": pl.String(), "value": pl.Binary()}
    return pl.DataFrame(keyed, columns, orient="row")


def _as_json(messages: Messages) -> pl.DataFrame:
    lines = to_json_lines(messages.frame).splitlines()
    return pl.DataFrame({"name": messages.keys(), "value": lines})


def _pickled(frame: pl.DataFrame) -> pl.DataFrame:
    if "window" not in frame:
        return pl.DataFrame({"time": [0], "value": [pickle.dumps(frame)]})
    windows = frame.partition_by("window")
    starts = pl.Series([each["window"][0]["start"] for each in windows])
    times = starts.str.to_datetime("%+").dt.epoch("us")
    return pl.DataFrame({"time": times, "value": map(pickle.dumps, windows)})
