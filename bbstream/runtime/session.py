"""One step of a pipeline: reading, reporting, and committing in this order:

1. Output files are synced, and their lengths noted.
2. The changed counts, the input position and those lengths go to the store, as one atomic change.
   On Kafka, the same transaction carries the reports, alerts and rejects.
3. Each observer is told, so that what can't be undone, such as a page, may go out now.

After a crash, output past the saved lengths is cut off and input is read again from the saved
position, so nothing is lost or repeated.
"""

import math
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import chain

from bbstream.clock import wait_until
from bbstream.connectors.protocols import Change, Source, Store
from bbstream.connectors.turns import Turns
from bbstream.engine import Engine
from bbstream.events.model import Events
from bbstream.runtime.checkpoint import Checkpoint
from bbstream.runtime.io.endpoints import REJECTS
from bbstream.runtime.io.outputs import Outputs, reject_messages, report_messages
from bbstream.runtime.observers import Observer
from bbstream.runtime.pacing import pause_after
from bbstream.runtime.records import RecordCounts
from bbstream.runtime.status import Status
from bbstream.spec.model import EveryEvents, Spec

_COMMIT_SECONDS = 1.0
# How often to commit when idle, to save the watermark and show other copies that we are alive.
IDLE_COMMIT_SECONDS = 10.0
_READING_PER_SAVING = 4  # on finite input, read for at least this many times a commit's duration
_MAX_UNSAVED = 20_000
_MAX_POLL = 50_000


@dataclass
class Session:
    """The state of a running pipeline that is discarded and reloaded if a commit fails."""

    engine: Engine
    source: Source
    outputs: Outputs
    checkpoint: Checkpoint
    store: Store | None
    status: Status
    observers: Sequence[Observer]
    syncs_each_window: bool  # flush after each window, as --sort and --top can't see its end
    first_read_by: float = -math.inf  # after a restart, wait until then for the missed events
    is_thrifty: bool = False  # read and commit less often, as for Kafka input under `serve`
    turns: Turns | None = None  # shares the CPU with the process's other pipelines on Kafka
    has_news: bool = True  # true if an edit or an observer has changes to commit
    _has_events: bool = False  # since the last commit
    _committed_at: float = -math.inf
    _commit_took: float = 0.0
    _read_after: float = -math.inf  # with `is_thrifty`, no input is read before this time

    def read(self, timeout: float) -> bool:
        """Count what has arrived. Return False while a restart still awaits its first events."""
        engine, status = self.engine, self.status
        if not wait_until(self._read_after, status.clock, timeout):
            return True
        began = status.clock.monotonic()
        waiting = (self.source.progress().lag or 0) if self.is_thrifty else 0
        events = self.source.poll(timeout, _poll_limit(engine.spec))
        now, status.progress = status.clock.now(), self.source.progress()
        ended = status.clock.monotonic()
        caught_up, has_events = status.progress.caught_up, events is not None
        # After a restart, wait for the missed events, so that an overdue report includes them.
        is_first = ended < self.first_read_by
        if is_first and not has_events and not all(caught_up.values()):
            return False
        self.first_read_by = -math.inf
        # Count events before the report timer fires if they waited: on a restart, or `is_thrifty`.
        holds_timer = has_events and (is_first or self.is_thrifty)
        engine.tick(now, caught_up, has_events=has_events, holds_timer=holds_timer)
        if events is not None:
            with self._turn("count"):
                self._count(events, now)
                if holds_timer:
                    engine.tick(now, caught_up)
        if events is not None and self.is_thrifty:
            pause = pause_after(engine, now, waiting, sum(events.fates()), took=ended - began)
            self._read_after = ended + pause
        return True

    def report(self) -> None:
        """Send one batch of the reports that are due, and commit if it is time."""
        engine, status = self.engine, self.status
        if engine.has_due:
            with self._turn("report"):
                self._send_batch()
        is_caught_up = status.progress.is_caught_up and not engine.has_due
        status.has_caught_up |= is_caught_up
        self.tick_observers(is_caught_up)
        self._commit_if_due()
        status.keys, status.firing = len(engine), engine.firing

    def tick_observers(self, is_caught_up: bool) -> None:
        for observer in self.observers:
            self.has_news |= observer.tick(self.engine, is_caught_up)

    def commit(self) -> None:
        status, checkpoint = self.status, self.checkpoint
        began = status.clock.monotonic()
        checkpoint.lengths |= self.outputs.sync()
        if self.store:
            status.commit_began, status.unsaved_since = began, min(began, status.unsaved_since)
            checkpoint.position = self.source.position()
            others = (observer.changes() for observer in self.observers)
            changes: Iterable[Change] = chain([checkpoint.entry()], self.engine.changes(), *others)
            if self.turns:  # waiting for a turn also lets other pipelines report before our commit
                with self.turns.take("save"):
                    changes = list(changes)
            self.store.commit(changes, checkpoint.position)
            self.engine.mark_saved()
            self.has_news = self._has_events = False
            self._committed_at = status.clock.monotonic()
            self._commit_took = self._committed_at - began
            status.commit_began = status.unsaved_since = math.inf
            status.commits += 1
            status.commit_seconds += self._commit_took
        with self._turn("after commit"):
            self._after_commit()

    def _turn(self, stage: str) -> AbstractContextManager[None]:
        return self.turns.take(stage) if self.turns else nullcontext()

    def _send_batch(self) -> None:
        if (batch := self.engine.take()) is not None:
            self.outputs.send(report_messages(batch))
            for observer in self.observers:
                observer.observe(batch)
            if self.syncs_each_window and not self.engine.has_due:
                self.outputs.sync()

    def _count(self, events: Events, now: int) -> None:
        events = self.engine.feed(events, now)
        self.checkpoint.records += RecordCounts.of(events)
        self._has_events = True
        if events.is_retraction:
            return
        self.status.records += RecordCounts.of(events)
        for observer in self.observers:
            observer.see(events)
        if sink := self.outputs.sinks.get(REJECTS):
            name = self.engine.spec.name
            self.outputs.send(reject_messages(name, events.rejects(), sink.max_bytes))

    def _commit_if_due(self) -> None:
        if self.store is None:
            self.engine.mark_saved()  # or the engine's list of changes would grow for ever
            self._after_commit()
        elif self.engine.can_save and self._is_due(self.store):
            self.commit()
        elif self.store.holds_output and not self.outputs.unsynced:
            self.store.commit(())  # an empty commit tells an idle copy if another has taken over

    def _after_commit(self) -> None:
        for observer in self.observers:
            observer.after_commit()

    def _is_due(self, store: Store) -> bool:
        waited = self.status.clock.monotonic() - self._committed_at
        if store.holds_output and (self.outputs.unsynced or self.engine.unsaved >= _MAX_UNSAVED):
            return True
        if self.has_news or self.outputs.unsynced:
            return waited >= _COMMIT_SECONDS
        if self._has_events:
            # Commit seldom: a transaction is costly, and unreported events can be read again.
            is_costly = self.is_thrifty and store.holds_output
            pause = IDLE_COMMIT_SECONDS if is_costly else _COMMIT_SECONDS
            if not self.source.is_live:
                pause = max(pause, _READING_PER_SAVING * self._commit_took)
            return waited >= pause
        # Skip an idle commit while the source is unreachable, as it would only block.
        return waited >= IDLE_COMMIT_SECONDS and self.status.progress.reachable


def _poll_limit(spec: Spec) -> int:
    """The most records per poll. Fewer under `emit every N events`, to keep transactions small."""
    if not isinstance(spec.emit, EveryEvents):
        return _MAX_POLL
    return min(_MAX_POLL, spec.emit.count * (500 if spec.compare else 5_000))
