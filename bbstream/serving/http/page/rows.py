"""A key's row on the status page: its rate now, its objective, and its raised alerts."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from bbstream.bayes.arrays import Floats
from bbstream.engine import Key, KeyPriors, ReportBatch
from bbstream.runtime.alerting.wording import Reasons, failed_of, shortened
from bbstream.serving.http.page.health import rough_age, stale_after
from bbstream.serving.http.page.pictures import curve, sparkline
from bbstream.serving.http.page.rates import estimates, observed, read
from bbstream.serving.registry import Running
from bbstream.serving.report_cache import CachedReport, as_batches
from bbstream.serving.trails import FAILURES, SUCCESSES, TIME
from bbstream.spec.durations import SECOND, UNITS, format_duration
from bbstream.spec.measures import Measure
from bbstream.text import percent, sentence

Row = dict[str, Any]
_LATELY = UNITS["m"]
_FEW_EVENTS = 30
_LONGEST_VALUE = 200
_SHORTFALL_CHANCE = 0.001  # "Below its objective" shows if bad luck is less likely than this
_NEW = 90 * SECOND


def rows_of(running: Running, keys: Sequence[Key]) -> dict[Key, Row]:
    """The row of each of these keys that has a report."""
    reports = running.cache.reports(keys)
    for key, report in reports.items():
        running.cache.follow(key, report)
    found: dict[Key, Row] = {}
    for batch, rows in as_batches(reports):
        figures = _Figures(running, batch)
        for row in rows:
            key = batch.counts[row].key
            found[key] = figures.row(row, reports[key])
    return {key: found[key] for key in keys if key in found}


def _shown(value: str | None) -> str:
    if not value:
        return "null" if value is None else '""'
    return shortened(value, _LONGEST_VALUE)


class _Figures:
    """The figures of one batch, each of which is computed for all its rows at once."""

    def __init__(self, running: Running, batch: ReportBatch) -> None:
        self._cache, self._batch, self._spec = running.cache, batch, batch.spec
        self._is_outdated = batch.spec.revision != running.pipeline.spec.revision
        self._priors = KeyPriors(batch.spec, [each.key for each in batch.counts])
        self._reasons = {
            alert.name: Reasons(batch, alert)
            for alert in batch.spec.alerts
            if set(batch.alert_states[alert.name]) - {"ok"}
        }

    def row(self, row: int, report: CachedReport) -> Row:
        spec, key = self._spec, self._batch.counts[row].key
        fields = spec.named(key)
        age, starts = self._cache.clock.now() - report.time, self._cache.firing_since(key)
        rate, low, high = self._rates[row]
        objective = None if math.isnan(self._objectives[row]) else float(self._objectives[row])
        has_rate, is_current = not math.isnan(rate), age <= stale_after(spec)
        return {
            "key": fields,
            "name": [(name, _shown(value)) for name, value in fields.items()],
            "rate": percent(rate) if has_rate else None,
            "interval": f"{percent(low)} to {percent(high)}" if has_rate else None,
            "counts": self._counts(row, objective),
            "scope": self._scope(row, age),
            "aside": self._wider(row) if spec.window else self._lately(key),
            "at": report.time,
            "is_current": is_current,
            "outdated": spec.revision if self._is_outdated else None,
            "objective": objective and percent(objective),
            "allowed": objective and f"1 failure in {round(1 / (1 - objective), 1):,.10g}",
            "usual": self._usual(row),
            "shortfall": self._shortfall(row),
            "budget": self._budget(row),
            "alerts": [
                {
                    "name": name,
                    "state": state,
                    "since": starts.get(name),
                    "why": sentence(self._reasons[name].at(row)),
                }
                for name, state in report.alerts(key).items()
                if state != "ok"
            ],
            **self._picture(row, report, objective),
        }

    @cached_property
    def _now(self) -> tuple[Floats, Floats, list[int | None]]:
        """Each report's newest successes and failures, and the length of time that they cover.

        Overlapping windows are slow to show an outage, so their newest step is used where the
        report has it. A spec with `usual` keeps whole windows, since those are what it judges.
        """
        window, counted = self._spec.window, [each[2:4] for each in self._batch.counts]
        successes, failures = np.array(counted, float).T
        lengths = [window.size if window else None] * len(successes)
        if window and window.step < window.size and not self._spec.usual_spans:
            for row, counts in enumerate(self._batch.counts):
                if sum(counts.added[1:]):
                    successes[row], failures[row], lengths[row] = *counts.added[1:], window.step
        return successes, failures, lengths

    @cached_property
    def _rates(self) -> Floats:
        return observed(*self._now[:2]) if self._spec.window else estimates(self._batch)

    @cached_property
    def _objectives(self) -> Floats:
        return 1 - self._batch.budgets

    def _counts(self, row: int, objective: float | None) -> str:
        successes, failures = self._now[0][row], self._now[1][row]
        if failures > successes and not (objective or self._spec.window):  # such as sign-ups
            return f"{successes:,.0f} of {successes + failures:,.0f} succeeded"
        return failed_of(successes, failures)

    def _scope(self, row: int, age: int = 0) -> str:
        """The period that the figures cover, such as "last 5m", with their age if they are old."""
        window, ago = self._spec.window, f"{rough_age(age)} ago"
        is_new = age < _NEW + (window.grace if window else 0)
        if length := self._now[2][row]:
            size = format_duration(length)
            return f"last {size}" if is_new else f"{size} that ended {ago}"
        scope = "faded by age" if self._spec.halflife else "all time"
        return scope if is_new else f"{scope}, as of {ago}"

    def _wider(self, row: int) -> str | None:
        """If a window has few events, the counts of a longer `over` span, which has more events."""
        in_window = self._now[0][row] + self._now[1][row]
        spans = zip(self._spec.spans, self._batch.counts[row].spans, strict=False)
        wider = [(span, tally[1:]) for span, tally in spans if sum(tally[1:]) > in_window]
        if in_window >= _FEW_EVENTS or not wider:
            return None
        span, outcomes = next((each for each in wider if sum(each[1]) >= _FEW_EVENTS), wider[-1])
        return f"{failed_of(*outcomes)}, last {format_duration(span)}"

    def _lately(self, key: Key) -> str | None:
        """Running totals hide an outage, so say what the last minute or so has added to them."""
        spec = self._spec
        if spec.halflife or spec.per or spec.stratify or spec.cluster:
            return None
        trail = self._cache.trails.points(key)
        if not len(earlier := trail[trail[:, TIME] <= trail[-1:, TIME] - _LATELY]):
            return None
        added, age = trail[-1] - earlier[-1], self._cache.clock.now() - int(earlier[-1, TIME])
        return f"{failed_of(added[SUCCESSES], added[FAILURES])}, last {rough_age(age)}"

    @cached_property
    def _usuals(self) -> Floats:
        """Each row's usual low and high, or NaN."""
        if spans := self._spec.usual_spans:
            return read(self._batch, Measure("usual", span=spans[0]), (1, 2))
        return np.full((len(self._batch.counts), 2), np.nan)

    def _usual(self, row: int) -> str | None:
        ends = self._usuals[row]
        return None if np.isnan(ends).any() else " to ".join(map(percent, ends))

    def _shortfall(self, row: int) -> str | None:
        """A warning if the rate is too low for chance to explain, whether or not an alert fires."""
        successes, failures = self._now[:2] if self._spec.window else self._batch.outcomes(None)
        # The binomial's tail: the chance of this many failures or more, at the objective.
        chance = scipy.special.betainc(failures[row], successes[row] + 1, self._batch.budgets[row])
        if failures[row] and chance < _SHORTFALL_CHANCE:
            return "Below its objective"
        return "Below its usual range" if self._rates[row, 2] < self._usuals[row, 0] else None

    @cached_property
    def _budgets(self) -> tuple[Floats, int | None]:
        """The error budget left, and its span: the longest with `budget_left`, else the longest."""
        spec = self._spec
        reported = (each.measure.span for each in spec.report if each.measure.name == "budget_left")
        span = max(filter(None, reported), default=spec.longest_span) or None
        if np.isnan(self._objectives).any() or (spec.window and not span):
            return np.full(len(self._objectives), np.nan), None
        return read(self._batch, Measure("budget_left", span=span))[:, 0], span

    def _budget(self, row: int) -> dict[str, Any] | None:
        shares, span = self._budgets
        if math.isnan(left := float(shares[row])):
            return None
        times = f"{1 - left:,.0f}" if left < -9 else f"{1 - left:.1f}"
        return {
            "left": max(0, left),
            "text": f"{math.floor(100 * left + 1e-9)}%" if left >= 0 else "none",
            "spent": f"spent {times} times over" if left <= -0.05 else None,
            "scope": f"last {format_duration(span)}" if span else self._scope(row),
        }

    def _picture(self, row: int, report: CachedReport, objective: float | None) -> Row:
        key = self._batch.counts[row].key
        if window := self._spec.window:
            return {"spark": sparkline(self._cache.trails.points(key), window, objective)}
        if math.isnan(self._rates[row, 0]):
            return {}
        # The arms of a comparison share one scale, so that their pictures can be compared.
        first = row - [each.key for each in report.group].index(key)
        extents = self._extents[first : first + len(report.group)]
        posterior = self._priors.of(row, *(each[[row]] for each in self._batch.outcomes(None)))
        return {"curve": curve(posterior, extents, self._rates[row, 1:])}

    @cached_property
    def _extents(self) -> Floats:
        return read(self._batch, Measure("interval", (("level", 0.999),)), (0, 1))
