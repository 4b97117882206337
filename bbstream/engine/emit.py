"""Decides when reports fall due. `emit every N events` is in `segments` instead, because those
reports fall due in the middle of a batch."""

from typing import NamedTuple

from bbstream.engine.watermark import BEGINNING, EngineMetadata
from bbstream.spec.durations import SECOND
from bbstream.spec.model import EveryEvents, EveryInterval, Spec

_SWEEPS = 10  # Spark checks all of its keys for expiry this many times per `forget after` period


class Due(NamedTuple):
    """Which reports are due. Each kind of aggregator heeds the fields that concern it."""

    watermark: int = BEGINNING  # report every window that has closed by this time
    concerns_quiet_keys: bool = False  # keys with no new events may be due, or be forgotten
    changed: bool = False  # report the keys that have had events since their last report
    outdated: bool = False  # report the keys last reported under another revision of the spec
    all_keys: bool = False
    all_windows: bool = False
    prior: bool = False  # if the spec has no key and no event came, report the prior
    newest_event: int = BEGINNING  # with `all_windows` and spans, report up to this event's window


class EmitPolicy:
    """Decides which reports are due after events, a tick, an edit or the end of input."""

    def __init__(self, spec: Spec, metadata: EngineMetadata, *, is_live: bool) -> None:
        self._spec = spec
        self._metadata = metadata
        self._is_live = is_live
        self._watermark = metadata.watermark.time

    def on_events(self) -> Due:
        before, self._watermark = self._watermark, self._metadata.watermark.time
        return Due(self._watermark, self._period(before) != self._period(self._watermark))

    def on_tick(self, now: int, is_held: bool) -> Due:
        """Run the report timer. It can't expire while `is_held`, as when reports are queued."""
        if not (interval := self._interval()):
            return self.on_events()
        timer = self._metadata.next_emission
        has_expired = timer is not None and now >= timer and not is_held
        # The timer is too far off if an edit shortened the interval, or the clock was set back.
        if has_expired or timer is None or timer > now + interval:
            self._metadata.next_emission = now + interval
        return self.on_events()._replace(changed=has_expired)

    def on_edit(self, spec: Spec) -> Due:
        self._spec = spec
        return self.on_events()._replace(outdated=self._is_live)

    def on_pause(self, now: int) -> Due:
        watermark = self._metadata.watermark
        if not self._is_live:
            watermark.time = max(watermark.time, min(watermark.furthest, now))
        changed = not isinstance(self._spec.emit, EveryEvents)
        return self.on_events()._replace(changed=changed, outdated=True, prior=True)

    def on_finish(self) -> Due:
        furthest = self._metadata.watermark.furthest
        due = Due(furthest, True, changed=True, outdated=True, all_windows=True, prior=True)
        return due._replace(newest_event=self._metadata.newest_event)

    def _period(self, watermark: int) -> int:
        if window := self._spec.window:
            return int(window.first_open(watermark))
        return watermark * _SWEEPS // self._spec.forget if self._spec.forget else 0

    def _interval(self) -> int | None:
        if isinstance(self._spec.emit, EveryInterval):
            return self._spec.emit.duration
        return SECOND if self._is_live and not (self._spec.emit or self._spec.window) else None
