"""Feeds a test's events to an engine, as one finite input whose reports can be read midway."""

import glob
import json
import os
import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import orjson
import polars as pl

from bbstream.connectors.inputs import open_inputs
from bbstream.engine import Engine, Report
from bbstream.errors import BbstreamError
from bbstream.events.fields import TIME, time_field
from bbstream.events.model import Events, key_columns
from bbstream.events.outcomes import by_outcome, outcome_column
from bbstream.events.reader import EventReader
from bbstream.spec.model import OUTCOME, EveryEvents, EveryInterval, Spec
from bbstream.spec.spec_tests import EventFile, Given, GivenInput, JsonEvent, Outcome, Repeat, Scope
from bbstream.spec.variables import expand, field_text
from bbstream.spec_tests.gate import Feed, GateResult, verdict_on

_MOST_COPIES_ONE_BY_ONE = 100_000
_MOST_TRIALS = 10**18


class Harness:
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._engine = Engine(spec)
        self._reader = EventReader(spec)
        untimed = replace(spec, window=None, halflife=None, forget=None, within=None, time=None)
        self._untimed_reader = EventReader(
            replace(untimed, stratify=None) if spec.stratify and spec.stratify.every else untimed
        )
        self._sent: list[Report] = []
        self._feeds: list[Feed] = []
        self._reports: list[Report] | None = None
        self._newest_time = 0
        self._clock = 0
        self._trials = 0
        self._engine.tick(self._clock, {})
        self.skipped: dict[str, str] = {}
        """Why an event was last filtered, and why one was last rejected, for failure messages."""

    def give(self, given: Given) -> None:
        self._reports = None
        repeat, start = given.repeat, given.scope.time
        start = self._newest_time if start is None else start
        for item in given.inputs:
            for events in self._batches(item, given.scope, repeat, start):
                self._feed(events, given.line, isinstance(item, Outcome))
        if repeat:
            self._newest_time = max(self._newest_time, start + repeat.times * repeat.interval)
        if isinstance(self._spec.emit, EveryInterval):
            self._clock += self._spec.emit.duration
            self._engine.tick(self._clock, {})
            self._sent += self._engine.drain_dicts()

    def reports(self) -> list[Report]:
        """Every report that `run` would have written if the input had ended here."""
        if self._reports is None:
            fork = self._engine.fork()
            fork.finish()
            self._reports = self._sent + fork.drain_dicts()
        return self._reports

    def verdict(self) -> GateResult:
        """What the spec's `require` would have decided if the input had ended here."""
        return verdict_on(self._spec, self._feeds, (self._reader, self._untimed_reader))

    def _feed(self, events: Events, line: int, are_trials: bool) -> None:
        if self._spec.requirements:
            self._feeds.append(Feed(events, self._clock, are_trials))
        events = self._engine.feed(events, self._clock, are_trials=are_trials)
        self._sent += self._engine.drain_dicts()
        if self._spec.is_timed and events.accepted.height:
            self._newest_time = max(self._newest_time, events.accepted["time"].to_numpy().max())
        if events.filtered.height:
            self.skipped["filtered"] = f"line {line}: `where` left an event out"
        if events.rejected.height:
            reason = events.rejected["reason"][0]
            self.skipped["rejected"] = f"line {line}: an event was rejected: {reason}"

    def _batches(
        self, item: GivenInput, scope: Scope, repeat: Repeat | None, start: int
    ) -> Iterator[Events]:
        if isinstance(item, EventFile):
            yield from self._file(expand(item.path))
        elif item.copies:
            scope = replace(scope, time=start) if repeat else scope
            read = (
                self._outcome(item, scope) if isinstance(item, Outcome) else self._json(item, scope)
            )
            # Under `per` or `cumulative`, copies of an event change no count, so feed only one.
            copies = 1 if self._spec.has_memory and not isinstance(item, Outcome) else item.copies
            read = by_outcome(self._spec, read, in_order=True)
            accepted = self._repeated(_spread(read.accepted, repeat), copies)
            rejected = self._rejects(read.rejected, repeat, item.copies)
            yield replace(read, accepted=accepted, rejected=rejected)

    def _file(self, path: str) -> Iterator[Events]:
        pattern = Path(glob.escape(str(self._spec.folder.absolute()))) / path
        with closing(open_inputs([str(pattern)], self._reader)) as source:
            while not source.is_exhausted:
                if events := source.poll(timeout=1, limit=sys.maxsize):
                    yield events

    def _outcome(self, outcome: Outcome, scope: Scope) -> Events:
        key = bound_key(scope)
        names = zip(key_columns(self._spec), self._spec.key_fields, strict=True)
        counts = {"successes": [int(outcome.is_success)], "failures": [int(not outcome.is_success)]}
        accepted = pl.DataFrame({"row": [0], **counts, "is_trial": [True]}).with_columns(
            pl.lit(key.get(field.name), pl.String).alias(column) for column, field in names
        )
        if self._spec.outcomes and OUTCOME.name not in key:  # no outcome given: count for all
            column, every = outcome_column(self._spec), [each.name for each in self._spec.outcomes]
            accepted = accepted.drop(column).join(pl.DataFrame({column: every}), how="cross")
        return self._dated(replace(self._untimed_reader.read_objects([]), accepted=accepted), scope)

    def _json(self, event: JsonEvent, scope: Scope) -> Events:
        escaped = {name: json.dumps(value)[1:-1] for name, value in os.environ.items()}
        text = expand(event.text, escaped)
        value = json.loads(text)
        # Under `parse as`, a JSON string stands for a line of text to be parsed.
        item = value if isinstance(value, str) and self._spec.line_format else orjson.Fragment(text)
        # On Kafka every message has a $time, so a test needn't spell one out.
        is_undated = time_field(self._spec) == TIME and not (
            isinstance(value, dict) and TIME.name in value
        )
        if scope.time is None and not is_undated:
            return self._reader.read_objects([item])
        return self._dated(self._untimed_reader.read_objects([item]), scope)

    def _dated(self, events: Events, scope: Scope) -> Events:
        time = pl.lit(self._newest_time if scope.time is None else scope.time, pl.Int64)
        return replace(
            events,
            accepted=events.accepted.with_columns(time=time),
            filtered=events.filtered.with_columns(time=time),
            rejected=events.rejected.with_columns(time=time),
        )

    def _rejects(self, rejected: pl.DataFrame, repeat: Repeat | None, copies: int) -> pl.DataFrame:
        """Repeats a rejected event as often as its `given` says, if a `require` will count it."""
        if rejected.is_empty() or not self._spec.requirements:
            return rejected
        rejected = _spread(rejected, repeat)
        if rejected.height * copies > _MOST_COPIES_ONE_BY_ONE:
            raise BbstreamError(
                "the gate weighs each reject, so a test can give at most "
                f"{_MOST_COPIES_ONE_BY_ONE:,} bad events at a time"
            )
        return rejected[pl.int_range(rejected.height * copies, eager=True) // copies]

    def _repeated(self, event: pl.DataFrame, copies: int) -> pl.DataFrame:
        """Multiplies each row's counts by `copies`, or under `emit every N events` repeats it."""
        if event.is_empty():
            return event
        if isinstance(self._spec.emit, EveryEvents):
            if event.height * copies > _MOST_COPIES_ONE_BY_ONE:
                raise BbstreamError(
                    "this test depends on each report that `emit` releases, so it can give "
                    f"at most {_MOST_COPIES_ONE_BY_ONE:,} events at a time"
                )
            rows = pl.int_range(event.height * copies, eager=True)
            return event[rows // copies].with_columns(row=rows)
        self._trials += sum(map(sum, event.select("successes", "failures").rows())) * copies
        if self._trials > _MOST_TRIALS:
            raise BbstreamError(f"these events add up to more than {_MOST_TRIALS:.0e} trials")
        totals = pl.col("successes", "failures").cast(pl.Int64) * copies
        return event.with_columns(totals, events=pl.lit(copies, pl.Int64))


def _spread(event: pl.DataFrame, repeat: Repeat | None) -> pl.DataFrame:
    """Repeats the events at each interval of `every … for …`."""
    if repeat is None or event.is_empty():
        return event
    rows = pl.int_range(event.height * repeat.times, eager=True)
    delays = rows // event.height * repeat.interval
    return event[rows % event.height].with_columns(pl.col("time") + delays, row=rows)


def bound_key(scope: Scope) -> dict[str, str | None]:
    """The key that a `given` or `expect` names, with its environment variables filled in."""
    return {name: text and field_text(text) for name, text in scope.key}
