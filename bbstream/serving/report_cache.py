"""Each key's last committed report, kept as counts, for other threads to read.

The cache also feeds what the status page shows of the past: `Trails`, `Incidents` and `Intake`.
"""

import threading
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, groupby, islice
from typing import NamedTuple

from bbstream.clock import SYSTEM_CLOCK, Clock
from bbstream.engine import Engine, Group, Key, KeyCounts, ReportBatch
from bbstream.events.model import Events
from bbstream.runtime.observers import Observer
from bbstream.serving.incidents import Incident, Incidents
from bbstream.serving.intake import Intake
from bbstream.serving.trails import Trails
from bbstream.spec.durations import UNITS
from bbstream.spec.model import Spec

_KEPT_QUIET = UNITS["d"]  # how long a key with no new report is cached, if there is no `forget`


class CachedReport(NamedTuple):
    """The counts behind a key's report, with those of the arms that it is compared with."""

    spec: Spec
    group: Group
    states: tuple[tuple[str, ...], ...]  # for each arm, the state of each alert
    at: int  # when it was cached, on the wall clock

    def of(self, key: Key) -> tuple[KeyCounts, tuple[str, ...]]:
        return next(
            pair for pair in zip(self.group, self.states, strict=True) if pair[0].key == key
        )

    def alerts(self, key: Key) -> dict[str, str]:
        """The state of each of a key's alerts, by name."""
        names = (alert.name for alert in self.spec.alerts)
        return dict(zip(names, self.of(key)[1], strict=True))

    @property
    def time(self) -> int:
        """The end of the report's window, or with no window, when the report was cached."""
        window = self.spec.window
        return int(window.end(self.group[0].window)) if window else self.at


class ReportCache(Observer):
    def __init__(self, clock: Clock = SYSTEM_CLOCK) -> None:
        self.clock = clock
        self.is_loaded = False
        self.trails = Trails()
        self.intake = Intake()
        self._incidents = Incidents()
        self._lock = threading.Lock()
        self._reports: OrderedDict[Key, CachedReport] = OrderedDict()  # the oldest first
        self._raised: dict[Key, tuple[str, ...]] = {}  # the states of keys that are not `ok`
        self._uncommitted: list[ReportBatch] = []

    # Methods for the pipeline's own thread

    def load(self, engine: Engine, entries: Mapping[str, bytes]) -> None:
        self._spec, self._uncommitted = engine.spec, []
        # A commit that timed out may have succeeded, so reload the reports from the engine.
        for batch in engine.recall():
            self._cache(batch, is_recalled=True)
        with self._lock:
            self._incidents.date_from_pages(entries)
        self.trails.read_history(engine)
        self.is_loaded = True

    def edit(self, engine: Engine) -> None:
        self._spec = engine.spec

    def see(self, events: Events) -> None:
        self.intake.see(events, self.clock.now())

    def observe(self, batch: ReportBatch) -> None:
        self._uncommitted.append(batch)

    def tick(self, engine: Engine, is_caught_up: bool) -> bool:
        self.trails.read_history(engine)
        return False

    def after_commit(self) -> None:
        batches, self._uncommitted = self._uncommitted, []
        for batch in batches:
            self._cache(batch)
        if self._spec.window:
            self._sweep()

    # Methods that any thread may call

    def __len__(self) -> int:
        return len(self._reports)

    def keys(self, only: Mapping[int, str]) -> list[Key]:
        """The cached keys with the values in `only`, which maps a field's index to its value."""
        if only and len(only) == len(self._spec.key_fields):
            key = tuple(only[index] for index in sorted(only))
            return [key] if key in self._reports else []
        with self._lock:
            keys = list(dict.keys(self._reports))
        for index, value in only.items():
            keys = [key for key in keys if key[index] == value]
        return keys

    def top_keys(self, most: int) -> list[Key]:
        """Firing keys, then others that are not `ok`, then the rest in a steady order."""
        with self._lock:
            firing = (key for key, states in self._raised.items() if "firing" in states)
            ordered = chain(
                islice(firing, most),
                islice(self._raised, most),
                sorted(islice(dict.keys(self._reports), most), key=str),
            )
            return list(dict.fromkeys(ordered))[:most]

    def reports(self, keys: Iterable[Key]) -> dict[Key, CachedReport]:
        with self._lock:
            return {key: self._reports[key] for key in keys if key in self._reports}

    def raised(self) -> dict[Key, tuple[str, ...]]:
        """The alert states of each key that has an alert which is not `ok`."""
        with self._lock:
            return self._raised.copy()

    def follow(self, key: Key, report: CachedReport) -> None:
        """Start or go on keeping the key's recent reports, for its chart."""
        self.trails.follow(report.of(key)[0], report.spec.window, report.at)

    def firing_since(self, key: Key) -> dict[str, int | None]:
        with self._lock:
            return self._incidents.starts(key)

    def incidents(self, key: Key) -> list[Incident]:
        with self._lock:
            return self._incidents.of(key)

    def _cache(self, batch: ReportBatch, *, is_recalled: bool = False) -> None:
        now, spec, row = self.clock.now(), batch.spec, 0
        columns = [batch.alert_states[alert.name] for alert in spec.alerts] if batch.counts else []
        states = list(zip(*columns, strict=True)) or [()] * len(batch.counts)
        forgotten = deque(batch.forgotten)
        with self._lock:
            for group in batch.groups:
                while forgotten and forgotten[0][0] <= row:
                    self._drop(forgotten.popleft()[1].key)
                report = CachedReport(spec, group, tuple(states[row : row + len(group)]), now)
                row += len(group)
                for counts, own in zip(group, report.states, strict=True):
                    self._update(counts.key, own, report, is_recalled)
            for _, each in forgotten:
                self._drop(each.key)
            for change in (change for change in batch.changes if change.reason == "alert removed"):
                self._end_alert(change.key, change.alert)
        self.trails.add(batch, now)
        if is_recalled and (window := spec.window):
            # Until an event comes, estimate the newest event's time from the saved windows.
            ends = (window.end(each.window) for each in batch.counts if each.events)
            if newest := max(ends, default=None):
                self.intake.note_time(min(now, newest))

    def _update(
        self, key: Key, states: tuple[str, ...], report: CachedReport, is_recalled: bool
    ) -> None:
        self._reports[key] = report
        self._reports.move_to_end(key)
        if states.count("ok") < len(states) or key in self._raised:
            self._mark(key, report, report.time, is_recalled=is_recalled)

    def _end_alert(self, key: Key, name: str) -> None:
        """Show a removed alert as `ok`, since a key that has gone quiet gets no newer report."""
        if (report := self._reports.get(key)) and key in self._raised:
            indexes = {at for at, alert in enumerate(report.spec.alerts) if alert.name == name}
            states = tuple(
                tuple("ok" if at in indexes else state for at, state in enumerate(own))
                for own in report.states
            )
            self._reports[key] = report = report._replace(states=states)
            self._mark(key, report, self.clock.now())

    def _mark(
        self, key: Key, report: CachedReport, time: int, *, is_recalled: bool = False
    ) -> None:
        states = report.alerts(key)
        self._incidents.move(key, states, time, is_recalled=is_recalled)
        if set(states.values()) <= {"ok"}:
            self._raised.pop(key, None)
            return
        if key not in self._raised:
            self.follow(key, report)
        self._raised[key] = report.of(key)[1]

    def _sweep(self) -> None:
        """Drop the keys that have long had no report, so that key churn can't fill the memory."""
        assert self._spec.window
        now = self.clock.now()
        oldest = now - max(self._spec.forget or _KEPT_QUIET, 3 * self._spec.window.size)
        with self._lock:
            while self._reports:
                key, report = next(iter(self._reports.items()))
                if report.at >= oldest:
                    break
                if key in self._raised:
                    self._reports[key] = report._replace(at=now)
                    self._reports.move_to_end(key)
                else:
                    self._drop(key)

    def _drop(self, key: Key) -> None:
        for table in (self._reports, self._raised):
            table.pop(key, None)
        self._incidents.move(key, {}, self.clock.now(), is_recalled=False)
        self.trails.drop(key)


def as_batches(reports: Mapping[Key, CachedReport]) -> Iterator[tuple[ReportBatch, list[int]]]:
    """Rebuild the reports as one batch for each spec. A batch also holds the arms that the keys are
    compared with, so it comes with the numbers of the rows that are in `reports`."""
    distinct = {id(report): report for report in reports.values()}.values()
    for _, alike in groupby(
        sorted(distinct, key=lambda each: id(each.spec)), lambda each: id(each.spec)
    ):
        own = list(alike)
        batch = ReportBatch(own[0].spec, (report.group for report in own))
        states = [each for report in own for each in report.states]
        batch.alert_states = {
            alert.name: [each[index] for each in states]
            for index, alert in enumerate(batch.spec.alerts)
        }
        arms = ((counts.key, report) for report in own for counts in report.group)
        yield (
            batch,
            [row for row, (key, report) in enumerate(arms) if reports.get(key) is report],
        )
