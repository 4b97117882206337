"""Notices input that isn't being counted as the spec's author meant."""

import logging
import math
from collections import Counter, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from bbstream.clock import Clock
from bbstream.engine import Engine
from bbstream.events.model import Events
from bbstream.events.reader import EventReader
from bbstream.runtime.observers import Observer
from bbstream.runtime.records import RecordCounts, RejectLog
from bbstream.runtime.status import TROUBLE_SECONDS, Status, Trouble

logger = logging.getLogger(__name__)

_RECENT_SECONDS = 30
_SILENT_SECONDS = 900  # if no record comes for this long, stop warning that most are rejected
_SECONDS_TO_SETTLE = 5  # wait this long before warning, as a field may be in only some events
_SECONDS_BETWEEN_LOOKS = 1
_SECONDS_BETWEEN_REPEATS = 60


@dataclass(slots=True)
class _Second:
    began: float
    accepted: int = 0
    rejected: int = 0


class RejectMonitor(Observer):
    """Logs bad events, and shows for how long they have outnumbered the good ones."""

    def __init__(self, clock: Clock, is_strict: bool) -> None:
        self._clock = clock
        self._log = RejectLog(clock, strict=is_strict)
        self._recent: deque[_Second] = deque(maxlen=_RECENT_SECONDS)
        self._since: float | None = None  # when rejects became the majority
        self._rejected_at = 0.0

    def see(self, events: Events) -> None:
        self._log.note(events.rejected.height, events.rejects)
        rejected = events.rejected.height and int((~events.rejected["is_harmless"]).sum())
        if not (rejected or events.accepted.height):
            return
        now = self._clock.monotonic()
        if not self._recent or now - self._recent[-1].began >= 1:
            self._recent.append(_Second(now))
        self._recent[-1].accepted += events.accepted.height
        self._recent[-1].rejected += rejected
        if rejected:
            self._rejected_at = now

    def update_status(self, engine: Engine, status: Status) -> None:
        now, recent = self._clock.monotonic(), self._recent
        while recent and now - recent[0].began > _RECENT_SECONDS:
            recent.popleft()
        # Keep `_since` through a short silence, so that a slow stream of bad events is noticed too.
        if sum(each.rejected - each.accepted for each in recent) > 0:
            self._since = self._rejected_at if self._since is None else self._since
        elif recent or now - self._rejected_at > _SILENT_SECONDS:
            self._since = None
        seconds = 0 if self._since is None else self._rejected_at - self._since
        is_trouble = self._since is not None and (recent or seconds >= TROUBLE_SECONDS)
        text = "most of its input is rejected. The log says why"
        status.rejecting = Trouble("rejecting", text, seconds) if is_trouble else None


class LimitMonitor(Observer):
    """Shows the limit on keys, units, series or arms that has most recently rejected an event."""

    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()

    def load(self, engine: Engine, entries: Mapping[str, bytes]) -> None:
        self._seen = Counter()

    def update_status(self, engine: Engine, status: Status) -> None:
        if engine.over_limit and (new := engine.over_limit - self._seen):
            self._seen = engine.over_limit.copy()
            status.over_limit = new.most_common(1)[0][0]
            status.over_limit_at = status.clock.monotonic()
            status.over_limit_events += new.total()


class InputWarningLog(Observer):
    """Logs signs that a spec doesn't fit live input as they appear, since the input has no end."""

    def __init__(self, reader: Callable[[], EventReader], clock: Clock) -> None:
        self._current_reader = reader
        self._reader = reader()
        self._clock = clock
        self._next_look = math.inf
        self._logged_at: dict[str, float] = {}

    def edit(self, engine: Engine) -> None:
        if self._reader is not self._current_reader():
            self._reader, self._next_look = self._current_reader(), math.inf

    def update_status(self, engine: Engine, status: Status) -> None:
        now = self._clock.monotonic()
        if now < self._next_look < math.inf:
            return
        records = status.records + (status.earlier_records or RecordCounts())
        if self._next_look == math.inf:
            if records.events or records.rejected:
                self._next_look = now + _SECONDS_TO_SETTLE
            return
        self._next_look = now + _SECONDS_BETWEEN_LOOKS
        status.input_warnings = warnings = list(dict.fromkeys(self._warnings(engine, records)))
        self._logged_at = {each: self._logged_at.get(each, -math.inf) for each in warnings}
        for warning, logged_at in self._logged_at.items():
            if now - logged_at >= _SECONDS_BETWEEN_REPEATS:
                self._logged_at[warning] = now
                logger.warning("The spec may not fit its input: %s", warning)

    def _warnings(self, engine: Engine, records: RecordCounts) -> list[str]:
        warnings = self._reader.missing_fields()
        warnings += (warning.text for warning in self._reader.input_warnings())
        if records.accepted and (missing := engine.missing_baseline):
            warnings.append(missing)
        if not (records.accepted or warnings):
            fate = "rejected" if records.rejected else "filtered out by `where`"
            warnings.append(f"no event has been counted, and some were {fate}")
        return warnings
