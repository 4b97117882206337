"""The loop. Each step polls, counts, sends one chunk of reports, and commits if it is time.

A commit happens in this order:

1. Output files are synced, and their lengths noted.
2. The changed counts, the input position and those lengths go to the store, as one atomic change.
   On Kafka, the same transaction carries the reports, alerts and rejects.

After a crash, output past the saved lengths is cut off and input is read again from the saved
position, so nothing is lost or repeated.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from bbstream.clock import wall_clock
from bbstream.connectors.protocols import Source, Store
from bbstream.engine import saving
from bbstream.engine.engine import Engine
from bbstream.runtime.checkpoint import Checkpoint
from bbstream.runtime.context import Context
from bbstream.runtime.ledger import Ledger
from bbstream.runtime.outputs import Outputs
from bbstream.spec.model import EveryEvents

_POLL_SECONDS = 0.05
_COMMIT_SECONDS = 1.0
_IDLE_COMMIT_SECONDS = 5.0  # lets an idle copy find out that it has been replaced
_MAX_UNSAVED = 20_000
_MAX_POLL = 50_000


@dataclass
class Pipeline:
    context: Context
    engine: Engine
    source: Source
    outputs: Outputs
    store: Store | None
    checkpoint: Checkpoint
    _committed_at: float = -math.inf
    _has_read: bool = True
    _is_header_saved: bool = False

    def step(self) -> None:
        if self.source.is_live and self.context.watcher.poll(self.context.take_edit):
            self.engine.edit(self.context.watcher.spec)
            self._is_header_saved = False
        if not self.engine.counts.is_behind:
            self._read()
        self._report()

    def drain(self, give_up: Callable[[], bool]) -> None:
        """Send what is owed. With saved state, the next run can send it instead."""
        counts = self.engine.counts
        while counts.is_behind and not (self.store and counts.can_save and give_up()):
            self._report()
        self.commit()

    def commit(self) -> None:
        started = time.monotonic()
        lengths = self.outputs.sync()
        if self.store is None:
            return
        self.context.status.commit_began = started
        checkpoint = self.checkpoint
        checkpoint.position = self.source.position()
        checkpoint.lengths |= {str(Path(name).resolve()): size for name, size in lengths.items()}
        own = [checkpoint.entry(), *([] if self._is_header_saved else [saving.header(self.engine)])]
        self.store.commit(
            chain(saving.save(self.engine, changed_only=True), own), checkpoint.position
        )
        self.engine.mark_saved()
        self._has_read, self._is_header_saved = False, True
        self._committed_at = time.monotonic()
        self.context.status.commit_began = math.inf
        self.context.status.commits += 1
        self.context.status.commit_seconds += self._committed_at - started

    def _read(self) -> None:
        events = self.source.poll(_POLL_SECONDS, self._poll_limit())
        now = wall_clock()
        self.context.status.progress = self.source.progress()
        self.engine.tick(now, self.context.status.progress.caught_up)
        if events is None:
            return
        events = self.engine.feed(events, now)
        self.context.reject_log.note(events)
        self.outputs.reject(self.engine.spec.name, events)
        self.checkpoint.ledger += Ledger.of(events)
        self.context.status.ledger += Ledger.of(events)
        self._has_read = True

    def _report(self) -> None:
        if reports := self.engine.take():
            self.context.gates.observe(reports.sheet)
            self.outputs.report(reports)
        if self.store is None:
            self.engine.mark_saved()  # or the list of changes would grow for ever
            if self._has_ranked_a_window():
                self.outputs.sync()
        elif self._is_commit_due():
            self.commit()
        self.context.status.keys = len(self.engine.counts)
        self.context.status.firing = self.engine.alerts.firing.copy()
        self.context.screen.on_step(self.context.status)

    def _has_ranked_a_window(self) -> bool:
        """The sink that ranks can't tell that a window is complete until the next one comes."""
        is_held = self.context.order and self.engine.spec.window and self.outputs.unsynced
        return bool(is_held) and not self.engine.counts.is_behind

    def _is_commit_due(self) -> bool:
        counts, waited = self.engine.counts, time.monotonic() - self._committed_at
        if not counts.can_save:
            return False
        is_urgent = self.outputs.unsynced or counts.unsaved >= _MAX_UNSAVED
        if is_urgent and self.context.endpoints.keeps_state_on_kafka:
            return True
        if self._has_read or self.outputs.unsynced or not self._is_header_saved:
            return waited >= _COMMIT_SECONDS
        # With nothing to save, there is no reason to wait out an outage inside a commit.
        return waited >= _IDLE_COMMIT_SECONDS and self.context.status.progress.reachable

    def _poll_limit(self) -> int:
        """A batch's `every N` reports share one transaction, so the batch is kept small."""
        spec = self.engine.spec
        if not isinstance(spec.emit, EveryEvents):
            return _MAX_POLL
        return min(_MAX_POLL, spec.emit.count * (500 if spec.compare else 5_000))
