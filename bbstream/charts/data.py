"""Gathers what the pictures need in one pass over the events, without keeping the events."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from bbstream.bayes import Arms, Posterior, PosteriorSet
from bbstream.bayes.arrays import Floats
from bbstream.charts.bands import MAX_LINES, MAX_POINTS, UsualBands, extremes
from bbstream.engine import Engine, Key, KeyCounts, KeyPriors, ReportBatch
from bbstream.errors import UsageError
from bbstream.events.model import Events, key_columns
from bbstream.events.outcomes import by_outcome
from bbstream.runtime.offline import report_batches
from bbstream.spec.model import AtEnd, Spec, Window
from bbstream.spec.priors import Prior

_POINTS_PER_DECADE = 100
_COUNTS = ("successes", "failures")

Period = tuple[float, float]  # The end is infinite if the alert is still firing.


class History(NamedTuple):
    """A key's counts at each position on the x axis, which is a time in µs or an event count."""

    positions: Floats
    successes: Floats
    failures: Floats


class PlotData:
    """Each key's latest counts and history, and the periods in which its alerts fired.

    `other_priors` are drawn beside the spec's own, each under its name.
    """

    def __init__(
        self, spec: Spec, batches: Iterable[Events], other_priors: Mapping[str, Prior] = {}
    ) -> None:
        if len(other_priors) >= MAX_LINES:
            raise UsageError(f"At most {MAX_LINES - 1} more priors can be told apart.")
        self.spec = spec
        self.other_priors = other_priors
        self.firing = FiringPeriods(spec)
        # Only alerts depend on how often a key is reported, so without them one report is enough.
        emit = spec.emit if spec.window or spec.alerts else AtEnd()
        self.bands = UsualBands(spec)
        engine = Engine(replace(spec, report=self.bands.report, emit=emit))
        is_weighed = spec.stratify or spec.cluster
        if spec.window:
            self.latest, self.histories = _by_window(self._counts(engine, batches), spec.window)
        elif spec.has_memory or (is_weighed and spec.forget):
            # Draw no history: with units, counters or `forget`, counts are final only at the end.
            self.latest, self.histories = _last_of_each(self._counts(engine, batches)), {}
        elif is_weighed:
            looks = _EffectiveTotals(engine)
            self.latest = _last_of_each(self._counts(engine, looks.cut(batches)))
            self.histories = looks.histories() if len(self.latest) <= MAX_LINES else {}
        else:
            tracker = _DecayedTotals(spec.halflife) if spec.halflife else _RunningTotals()
            self.latest = _last_of_each(self._counts(engine, _tracked(spec, batches, tracker)))
            keys = [report.key for report in self.latest if report.successes + report.failures]
            is_few = len(self.latest) <= MAX_LINES
            self.histories = {key: tracker.history(key) for key in keys} if is_few else {}
        if self.latest:
            engine.check_baseline()

    @property
    def is_by_time(self) -> bool:
        """Whether a history's positions are times."""
        return bool(self.spec.window or self.spec.halflife)

    def palette(self, group: list[KeyCounts]) -> list[KeyCounts]:
        """The keys that share out the colours: all if few enough, so each keeps one colour."""
        return self.latest if len(self.latest) <= MAX_LINES else group

    def objectives(self, reports: Sequence[KeyCounts]) -> list[float]:
        """Each report's objective. The list is empty if the spec has none."""
        found = (self.posterior(report).objective for report in reports)
        return [objective for objective in found if objective is not None]

    def _counts(self, engine: Engine, batches: Iterable[Events]) -> Iterator[KeyCounts]:
        for batch in report_batches(engine, batches):
            self.firing.note(batch)
            self.bands.note(batch)
            yield from batch.counts

    def posterior(self, report: KeyCounts) -> Posterior:
        counts = np.array([report.evidence], float).T
        return KeyPriors(self.spec, [report.key]).of(0, counts[0], counts[1])

    def posteriors(
        self, reports: Sequence[KeyCounts], arms: Arms | None = None
    ) -> Posterior | PosteriorSet:
        counts = np.array([report.evidence for report in reports], float)
        priors = KeyPriors(self.spec, [report.key for report in reports])
        return priors.posterior(counts[:, 0], counts[:, 1], arms)


class FiringPeriods:
    """When each alert fired, as positions on the same axis as a `History`."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._periods: dict[tuple[Key, str], list[Period]] = defaultdict(list)

    def note(self, batch: ReportBatch) -> None:
        for change in batch.changes:
            if "firing" not in (change.state, change.previous):
                continue
            periods, position = self._periods[change.key, change.alert], float(change.time)
            if not (self._spec.window or self._spec.halflife):
                # Positions are event counts. A forgotten key has none, so use the period's start.
                counts = None if change.reason else batch.counts[change.row]
                position = counts.successes + counts.failures if counts else periods[-1][0]
            if change.state == "firing":
                periods.append((position, math.inf))
            else:
                periods[-1] = periods[-1][0], position

    def of(self, key: Key) -> dict[str, list[Period]]:
        """The alerts that ever fired for the key, in the spec's order."""
        names = (alert.name for alert in self._spec.alerts)
        return {name: self._periods[key, name] for name in names if (key, name) in self._periods}

    def at_end(self, key: Key) -> list[str]:
        return [name for name, periods in self.of(key).items() if periods[-1][1] == math.inf]


class _RunningTotals:
    """Each key's running totals, thinned to be evenly spaced on a logarithmic axis of events."""

    def __init__(self) -> None:
        self._totals: dict[Key, Floats] = defaultdict(lambda: np.zeros((1, 2)))

    def add(self, key: Key, events: pl.DataFrame) -> None:
        kept = self._totals[key]
        running = kept[-1] + events.select(_COUNTS).to_numpy().cumsum(axis=0, dtype=float)
        totals = np.vstack([kept, running])
        step = np.floor(np.log10(totals[:, 0] + totals[:, 1] + 1) * _POINTS_PER_DECADE)
        self._totals[key] = totals[np.append(step[1:] != step[:-1], True)]

    def history(self, key: Key) -> History:
        successes, failures = self._totals[key][1:].T
        return History(successes + failures, successes, failures)


class _EffectiveTotals:
    """Records the counts after `stratify` or `cluster`, each time the input grows by a tenth."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._points: dict[Key, dict[float, tuple[float, float]]] = defaultdict(dict)

    def cut(self, batches: Iterable[Events]) -> Iterator[Events]:
        """Passes the events on in pieces, each of which the engine must count before the next."""
        seen, due = 0, 1
        for events in batches:
            rows = events.accepted
            while due - seen <= rows.height and len(self._engine) <= MAX_LINES:
                yield replace(events, accepted=rows[: due - seen])
                self._look()
                rows, seen, due = rows[due - seen :], due, due + due // 10 + 1
            yield replace(events, accepted=rows)
            seen += rows.height
        self._look()

    def histories(self) -> dict[Key, History]:
        return {
            key: History(np.array(list(points), float), *np.array(list(points.values())).T)
            for key, points in sorted(self._points.items(), key=lambda each: str(each[0]))
        }

    def _look(self) -> None:
        for batch in self._engine.recall() if len(self._engine) <= MAX_LINES else ():
            for counts in batch.counts:
                if sum(counts.evidence):
                    self._points[counts.key][counts.successes + counts.failures] = counts.evidence


class _DecayedTotals:
    """Decayed counts in slices of time, which merge as the span grows so that memory is bounded."""

    def __init__(self, halflife: int) -> None:
        self._halflife = halflife
        self._slices: dict[Key, list[pl.DataFrame]] = defaultdict(list)

    def add(self, key: Key, events: pl.DataFrame) -> None:
        time, counts = pl.col("time"), pl.col(_COUNTS)
        frame = pl.concat([*self._slices[key], events.select(time, counts.cast(pl.Float64))])
        width = 2 ** int(np.ptp(frame["time"].to_numpy()) // MAX_POINTS).bit_length()
        decayed = counts * 2.0 ** ((time - time.max()) / self._halflife)
        merged = frame.group_by(slice=time // width).agg(time.max(), decayed.sum())
        self._slices[key] = [merged.drop("slice").sort("time")]

    def history(self, key: Key) -> History:
        table = self._slices[key][0].to_numpy(writable=True)
        for earlier, later in pairwise(table):
            later[1:] += earlier[1:] * 2 ** ((earlier[0] - later[0]) / self._halflife)
        return History(*table.T)


def _last_of_each(reports: Iterable[KeyCounts]) -> list[KeyCounts]:
    return list({report.key: report for report in reports}.values())


def _tracked(
    spec: Spec, batches: Iterable[Events], tracker: _RunningTotals | _DecayedTotals
) -> Iterator[Events]:
    """Passes the batches on, and shows them to the tracker until there are too many keys."""
    columns = key_columns(spec)
    keys: set[Key] = set()
    for events in batches:
        accepted = by_outcome(spec, events).accepted
        if columns and len(keys) <= MAX_LINES:
            keys.update(accepted.select(columns).unique().head(MAX_LINES + 1).iter_rows())
        if accepted.height and len(keys) <= MAX_LINES:
            parts = accepted.partition_by(columns, as_dict=True) if columns else {(): accepted}
            for key, part in parts.items():
                tracker.add(key, part)
        yield events


def _by_window(
    reports: Iterable[KeyCounts], window: Window
) -> tuple[list[KeyCounts], dict[Key, History]]:
    """Returns each key's fullest window that holds its last event, and each key's history."""
    recent: dict[Key, deque[KeyCounts]] = defaultdict(
        lambda: deque(maxlen=window.size // window.step)
    )
    rows: dict[Key, list[tuple[float, float, float]]] = defaultdict(list)
    for report in reports:
        if report.window is not None and report.successes + report.failures:
            recent[report.key].append(report)
            if len(recent) <= MAX_LINES:
                end = window.end(report.window)
                rows[report.key].append((end, report.successes, report.failures))
    # Overlapping windows go on after a key's last event, ever emptier. Leave those out.
    ends = {key: len(row) - len(recent[key]) + 1 for key, row in rows.items()}
    latest = [last[0] for last in recent.values()]
    if len(latest) > MAX_LINES:
        return latest, {}
    return latest, {key: _thinned(np.array(row[: ends[key]], float)) for key, row in rows.items()}


def _thinned(table: Floats) -> History:
    odds = (table[:, 1] + 1) / (table[:, 2] + 1)
    return History(*table[extremes(odds)].T)
