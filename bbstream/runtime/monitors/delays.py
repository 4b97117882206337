"""Notices what makes reports late: records that wait to be read, and windows that can't close."""

import logging
import math
from collections import deque
from typing import NamedTuple

from bbstream.clock import Clock
from bbstream.connectors.protocols import Progress
from bbstream.engine import Engine
from bbstream.events.model import Events
from bbstream.runtime.observers import Observer
from bbstream.runtime.status import CATCH_UP_SECONDS, TROUBLE_SECONDS, Stall, Status, Trouble
from bbstream.spec.durations import SECOND

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 2
# How many end offsets are remembered for a partition. They cover ten minutes, which is enough
# to see that reading is behind.
_MOST_MARKS = 300
_GAINING_SECONDS = 60  # a backlog counts as shrinking if the lag hit a new low within this long
# Report a stall once windows have been held open this long. The limit must exceed `IDLE_AFTER`,
# after which the engine stops waiting for a partition that merely has no events.
_STALL_SECONDS = 90
_SECONDS_BETWEEN_REPEATS = 300


class _Mark(NamedTuple):
    end: int  # a partition's end offset
    seen_at: float


class BacklogMonitor(Observer):
    """Measures how long records wait, by end offsets, since events' times may be old or absent."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._marks: dict[str, deque[_Mark]] = {}  # by partition: the end offsets not yet reached
        self._least_lag = math.inf
        self._looked_at = self._gained_at = -math.inf

    def update_status(self, engine: Engine, status: Status) -> None:
        now = self._clock.monotonic()
        if now - self._looked_at < _SECONDS_BETWEEN_LOOKS:
            return
        self._looked_at = now
        unread = status.progress.unread
        self._marks = {name: self._mark(name, offsets, now) for name, offsets in unread.items()}
        if (lag := status.progress.lag or 0) < self._least_lag:
            self._least_lag, self._gained_at = lag, now
        waits = ((now - marks[0].seen_at, name) for name, marks in self._marks.items())
        status.unread_seconds, partition = max(waits, default=(0, ""))
        trouble = self._trouble(status, partition, now)
        if trouble and not status.behind:
            logger.warning("Reports and pages are late, because %s.", trouble.text)
        status.behind = trouble

    def _mark(self, partition: str, unread: range, now: float) -> deque[_Mark]:
        marks = self._marks.get(partition) or deque(maxlen=_MOST_MARKS)
        while marks and marks[0].end <= unread.start:
            marks.popleft()
        if not marks or marks[-1].end < unread.stop:
            marks.append(_Mark(unread.stop, now))
        return marks

    def _trouble(self, status: Status, partition: str, now: float) -> Trouble | None:
        if status.is_catching_up and now - self._gained_at < _GAINING_SECONDS:
            allowed = CATCH_UP_SECONDS
            text = f"it is still catching up, with a lag of {status.progress.lag:,}"
        else:
            allowed = TROUBLE_SECONDS
            text = (
                f"records have waited over two minutes in {partition}. The pipeline is too slow, "
                "or a producer has left a transaction open"
            )
        seconds = status.unread_seconds
        return Trouble("behind", text, seconds) if seconds >= allowed else None


class StallLog(Observer):
    """Notices when a partition keeps windows open, by trailing the others or by standing still."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._watermark: int | None = None
        self._fed_by = ""  # the partition that last had events
        self._fed_at = self._logged_at = -math.inf
        self._moved_at = self._trails_since = clock.monotonic()

    def see(self, events: Events) -> None:
        if events.accepted.height or events.filtered.height:
            self._fed_at = self._clock.monotonic()
            self._fed_by = events.partitions[-1][0] if events.partitions else ""

    def update_status(self, engine: Engine, status: Status) -> None:
        status.stall = self.look(engine, status.progress)
        status.still_seconds = self._still_seconds(engine)

    def look(self, engine: Engine, progress: Progress) -> Stall | None:
        now, partition = self._clock.monotonic(), engine.lagging_partition
        if engine.watermark != self._watermark or not progress.reachable:
            self._watermark, self._moved_at, self._trails_since = engine.watermark, now, now
        if partition is None:
            self._trails_since = now
            # Excuse one step with no advance in event time: hourly rows advance it only hourly.
            step = engine.spec.window.step if engine.spec.window else engine.spec.within or 0
            stall = Stall(self._fed_by or "The input", self._still_seconds(engine) - step / SECOND)
        else:
            stall = Stall(partition, now - self._trails_since)
        if stall.seconds < _STALL_SECONDS:
            return None
        if now - self._logged_at >= _SECONDS_BETWEEN_REPEATS:
            self._logged_at = now
            cause = "its events' times have stopped advancing"
            if partition and not progress.caught_up.get(partition):
                cause = "it has records that can't be read yet, as behind an open transaction"
            logger.warning("%s: %s.", stall, cause)
        return stall

    def _still_seconds(self, engine: Engine) -> float:
        """How long events have arrived without moving the watermark, if reports wait for it."""
        waits_for_time = engine.spec.window or engine.spec.within
        return max(0, self._fed_at - self._moved_at) if waits_for_time else 0
