"""Which of each key's reports a gate judges."""

import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bbstream.engine import Group, Key, KeyCounts, ReportBatch
from bbstream.runtime.gates.timeline import REJECTED, START, UNDATED
from bbstream.runtime.gates.traffic import Traffic
from bbstream.spec.model import Spec

LAST_WINDOW = "the last window"
NEWEST_WINDOW = "the window that ends with its newest event"
EARLIER_WINDOW = "the window before its last"
REJECTED_WINDOW = "a window in which all its records were rejected"


class Report(NamedTuple):
    """One key's report, kept as counts so that any condition can be evaluated on it."""

    spec: Spec
    group: Group  # the key's counts, with those of the arms that it is compared with
    row: int  # which of the group's counts are the key's
    states: tuple[str | None, ...]  # the state of each of the spec's alerts

    @property
    def counts(self) -> KeyCounts:
        return self.group[self.row]

    @property
    def window(self) -> int:
        return self.counts.window or 0


class Case(NamedTuple):
    """A report that must pass."""

    report: Report
    label: str = ""  # which window it is, for messages
    is_newest: bool = True  # true for a key's newest case, which also takes any later rejects

    @property
    def key(self) -> Key:
        return self.report.counts.key

    @property
    def is_silent(self) -> bool:
        """Whether this is an empty last window, which passes even if the condition is unknown."""
        return self.label == LAST_WINDOW and not self.report.counts.events


@dataclass(slots=True)
class KeyReports:
    """The reports of one key that a gate may judge."""

    last: Report  # the key's latest report, ignoring windows that end after the input's newest step
    newest: Report | None = None  # the first report that held the key's newest event
    earlier: Report | None = None  # the previous `newest`, ignoring any that added late events
    is_restored: bool = False  # the key came from saved state, so `earlier` may be missing
    arrival: int | None = None  # with no window, the time of the newest event in `newest`


class JudgedReports:
    """The reports to judge, by key. The pipeline's thread adds them, and any thread may read."""

    def __init__(self, traffic: Traffic) -> None:
        self._traffic = traffic
        self._by_key: dict[Key, KeyReports] = {}
        self.last_window: int | None = None  # the last window that any key has a report for
        self._lock = threading.Lock()

    def add(self, batch: ReportBatch, *, is_restored: bool = False) -> None:
        spec, newest = batch.spec, self._traffic.newest
        columns = [batch.alert_states[alert.name] for alert in spec.alerts] if batch.counts else []
        states = iter(zip(*columns, strict=True))
        # While the whole input is silent, the clock closes windows that hold less and less. So
        # judge only the windows up to `reached`, the one that ends with the input's newest step.
        reached = np.inf
        if (window := spec.window) and newest is not None:
            reached = window.first_holding(window.start(window.step_of(newest) + 1) - 1)
        with self._lock:
            for group in batch.groups:
                for row, counts in enumerate(group):
                    report = Report(spec, group, row, next(states, ()))
                    if counts.is_partial and counts.key in self._by_key:
                        continue
                    is_reached = not counts.is_tail or (counts.window or 0) <= reached
                    self._add(report, is_reached, is_restored)

    def forget(self, keys: Iterable[Key]) -> None:
        with self._lock:
            for key in keys:
                self._by_key.pop(key, None)

    def get(self, key: Key) -> KeyReports | None:
        return self._by_key.get(key)

    def __iter__(self) -> Iterator[Key]:
        with self._lock:
            return iter(list(self._by_key))

    def cases(self, key: Key, *, is_over: bool, reads_window: bool) -> list[Case]:
        """The reports that the key must pass on, or none if it has just been forgotten.

        If the condition reads the window's own counts (`reads_window`), add the recent windows in
        which all the key's records were rejected. A span includes those rejects anyway. Until the
        input `is_over`, skip any such window after `last_window`, because it is still open.
        """
        with self._lock:
            if (own := self._by_key.get(key)) is None:
                return []
            if own.last.spec.window is None:
                return [Case(own.last)]
            last = self._in_last_window(own)
            cases = [Case(last, LAST_WINDOW)]
            cases += (case for case in self._recent(own) if case.report.window != last.window)
            rejected = self._rejected_windows(own, is_over) if reads_window else []
        cases += (Case(_emptied(last, window), REJECTED_WINDOW) for window in rejected)
        newest = max((case.report.window for case in cases if not case.is_silent), default=-np.inf)
        return [case._replace(is_newest=case.report.window >= newest) for case in cases]

    def _add(self, report: Report, is_reached: bool, is_restored: bool) -> None:
        counts = report.counts
        if (own := self._by_key.get(counts.key)) is None:
            own = self._by_key[counts.key] = KeyReports(report, is_restored=is_restored)
        if is_reached or own.last.spec is not report.spec:
            own.last = report
        else:  # this window ends after the input's newest step, so take only its alert states
            own.last = own.last._replace(states=report.states)
        if counts.window is None:
            own.newest, own.arrival = report, self._traffic.arrival(counts.key)
            return
        if is_reached and (self.last_window is None or counts.window > self.last_window):
            self.last_window = counts.window
        # Skip a window that ends after the key's newest step (`is_tail`), unless `newest` is unset.
        # Otherwise a key whose only events came late would never be judged.
        if counts.events and not (counts.is_tail and own.newest):
            before = own.newest and own.newest.counts
            if before and before.window != counts.window and before.missed is None:
                own.earlier = own.newest
            own.newest = report

    def _in_last_window(self, own: KeyReports) -> Report:
        last, spec = own.last, own.last.spec
        # A key with no report in the last window had no events in it or in the spec's own spans.
        # Give it an empty report, unless the gate reads a longer span, which may still have some.
        is_known_empty = max(spec.spans, default=0) <= spec.longest_span
        if is_known_empty and self.last_window and last.window < self.last_window:
            empty = _emptied(last, self.last_window)
            return empty._replace(
                group=[empty.counts._replace(spans=((0, 0, 0),) * len(spec.spans))]
            )
        return last

    def _recent(self, own: KeyReports) -> Iterator[Case]:
        if own.newest is None or (window := own.newest.spec.window) is None:
            return
        yield Case(own.newest, NEWEST_WINDOW)
        if own.earlier:
            # Also judge `earlier` if windows don't overlap, or if the key's newest events came late
            # and their own window (`missed`) overlaps it, since `newest` then holds few events.
            missed, earlier = own.newest.counts.missed, own.earlier.window
            stands_in = missed is not None and missed < earlier + window.size // window.step
            if stands_in or window.step == window.size:
                yield Case(own.earlier, EARLIER_WINDOW)

    def _rejected_windows(self, own: KeyReports, is_over: bool) -> list[int]:
        """Windows of only rejects that would be among the key's last two if rejects were events."""
        window, table = own.last.spec.window, self._traffic.buckets(own.last.counts.key)
        if window is None or window.step != window.size or table is None:
            return []
        starts = table[table[:, REJECTED:].any(axis=1) & (table[:, START] < UNDATED), START]
        rejected = {int(step) for step in starts // self._traffic.ticks_per_step}
        if not is_over:
            rejected = {step for step in rejected if step <= (self.last_window or 0)}
        counted = {each.window for each in (own.newest, own.earlier) if each}
        return [step for step in sorted(rejected | counted)[-2:] if step not in counted]


def _emptied(report: Report, window: int) -> Report:
    """The key's report for a window in which it had no event."""
    counts = report.counts._replace(events=0, successes=0, failures=0, window=window)
    return report._replace(group=[counts], row=0)
