"""How notifications and the status page name a key, link to it, and say why its alert is raised."""

import math
from collections.abc import Mapping
from functools import cache
from urllib.parse import quote, urlencode

from bbstream.clock import as_datetime
from bbstream.engine import ReportBatch
from bbstream.lang.printer import format_condition, format_subject
from bbstream.spec.builtins import BURNING_FAST, GONE_QUIET
from bbstream.spec.conditions import Comparison, Count, Reading, predicates, quantities
from bbstream.spec.durations import UNITS, format_duration, format_length
from bbstream.spec.measures import Measure, Needs
from bbstream.spec.model import Alert
from bbstream.text import exact_percent, percent, printable

_MOST_FIGURES = 3
_LONGEST_VALUE = 100
_NOT_OVER = "it fired earlier, and the events don't yet show that it is over"


def name_fields(key: Mapping[str, str | None]) -> str:
    return ", ".join(
        f"{name} {'null' if value is None else shortened(value)}" for name, value in key.items()
    )


def key_link(spec: str, key: Mapping[str, str | None], base: str = ".") -> str:
    """Return an address such as `BASE/key?spec=services&key.service=checkout`.

    `base` is where the status page is served, with any path prefix. The values go in the query,
    because browsers and proxies rewrite a path that holds `..` or `%2F`. A null field is left out.
    """
    values = {f"key.{name}": value for name, value in key.items() if value is not None}
    return f"{base.rstrip('/')}/key?{urlencode({'spec': spec} | values, quote_via=quote)}"


def shortened(text: str, most: int = _LONGEST_VALUE) -> str:
    """Users' text on one line, with no control characters, and no longer than `most`."""
    return printable(text[:most]) + "…" * (len(text) > most)


def clock_time(time: int, after: int | None = None) -> str:
    """Write a time to the minute, with its date unless `after` has already given that day."""
    is_same_day = after is not None and after // UNITS["d"] == time // UNITS["d"]
    return as_datetime(time).strftime("%H:%M UTC" if is_same_day else "%Y-%m-%d %H:%M UTC")


def failed_of(successes: float, failures: float) -> str:
    trials = successes + failures
    return f"{failures:,.0f} of {trials:,.0f} failed" if trials else "no events"


class Reasons:
    """Says in words why one alert is raised, for any of a batch's reports."""

    def __init__(self, batch: ReportBatch, alert: Alert) -> None:
        self._batch = batch
        self._alert = alert
        self._rule = batch.rule(alert.builtin).of(alert) if alert.builtin else None
        # Cache these calls: each computes a whole column, and a batch may have thousands of alerts.
        self._values, self._outcomes = cache(batch.values), cache(batch.outcomes)
        if alert.condition and not alert.builtin:
            tests = dict.fromkeys(predicates(alert.condition))
            self._tests = [(test, batch.holds(test, hides_empty=True)) for test in tests]
            self._holds = batch.holds(alert.condition, hides_empty=True)
            self._quantities = list(quantities(alert.condition))

    def at(self, row: int) -> str:
        if self._alert.builtin == GONE_QUIET:
            return self._silent(row)
        if self._alert.usual_over:
            return self._unusual(row)
        return self._burning(row) if self._rule else self._met(row)

    def _burning(self, row: int) -> str:
        """Explain a burn alert by the recent rate, and then the counts of the rule's long span."""
        assert self._rule
        spans, burn = self._rule.spans, self._rule.burn_at(row)
        # For `burning fast`, use its second span, 5m, as the first is too short to say much.
        now = spans[1] if self._alert.builtin == BURNING_FAST else spans[0]
        long = spans[burn.long if burn else -1]
        parts = {span: self._counts(span, row) for span in (now, long)}
        parts[now] += self._against_objective(now, row)
        if not burn:
            return "; ".join([*parts.values(), _NOT_OVER])
        paces = {span: self._failing(span, row) / self._batch.budgets[row] for span in parts}
        if span := next((span for span in parts if paces[span] > 1), None):
            times = f"{paces[span]:,.0f}" if paces[span] >= 10 else f"{paces[span]:.2g}"
            parts[span] += f", which spends the error budget {times} times too fast"
        return "; ".join(parts.values())

    def _unusual(self, row: int) -> str:
        assert self._rule
        if departure := self._rule.departure_at(row):
            return self._counts(None, row) + _against_usual(departure.rate, departure.usual)
        return f"{self._counts(None, row)}; {_NOT_OVER}"

    def _silent(self, row: int) -> str:
        if (silence := self._batch.counts[row].silence) is None:
            return "it fired earlier, and no event has come since"
        return (
            f"no events for {format_length(silence.minutes * UNITS['m'])}, although "
            f"{silence.active:,} of the {silence.among:,} minutes before that had some"
        )

    def _met(self, row: int) -> str:
        alert, met = self._alert, [test for test, holds in self._tests if holds[row]]
        read = [each for test in met for each in quantities(test)] or self._quantities
        span, counts = self._standing(read[0] if read else Count("n", None), row)
        if not self._holds[row] and alert.until:
            until = format_condition(alert.until, ())
            return f"{counts}; it fired earlier, and ends when {until}"
        if not self._holds[row]:
            return "there are no events to tell whether it is over"
        figures: dict[str, str] = {}  # by measure: a second span of the same one would add little
        for test in met:
            if isinstance(test.subject, Reading) and isinstance(test, Comparison):
                figures.setdefault(test.subject.measure.name, self._figure(test.subject, row, span))
        return "; ".join([counts, *figures.values()][:_MOST_FIGURES])

    def _standing(self, quantity: Count | Measure, row: int) -> tuple[int | None, str]:
        """The span that a quantity reads, and its counts beside the objective or the usual rate."""
        if isinstance(quantity, Measure) and quantity.definition.needs is Needs.PAST:
            usual, rate = self._values(Reading(quantity, 0))[row], 1 - self._failing(None, row)
            is_known = usual is not None and not math.isnan(rate)
            return None, self._counts(None, row) + (_against_usual(rate, usual) if is_known else "")
        span = quantity.span
        return span, self._counts(span, row) + self._against_objective(span, row)

    def _counts(self, span: int | None, row: int) -> str:
        return failed_of(*(each[row] for each in self._outcomes(span))) + self._when(span)

    def _failing(self, span: int | None, row: int) -> float:
        """The share of the span's events that failed, or NaN if it has none."""
        successes, failures = (float(each[row]) for each in self._outcomes(span))
        return failures / (successes + failures) if successes + failures else math.nan

    def _against_objective(self, span: int | None, row: int) -> str:
        rate, objective = 1 - self._failing(span, row), 1 - self._batch.budgets[row]
        if math.isnan(rate + objective):
            return ""
        target = exact_percent(objective)
        return f", a success rate of {percent(rate)} against an objective of {target}"

    def _figure(self, subject: Reading, row: int, span_named: int | None) -> str:
        value, measure = self._values(subject)[row], subject.measure
        if measure.name not in ("p", "P(burn)"):
            return f"{format_subject(subject, self._batch.spec.report)} is {value:.4g}"
        side, limit = dict(measure.arguments).values()
        side = "over" if side == ">" else "under"
        if measure.name == "p":
            bound = percent(limit) if isinstance(limit, float) else "its objective"
            claim = f"the rate is {side} {bound}"
        elif (side, limit) == ("over", 1):
            claim = "the error budget is burning too fast"
        else:
            claim = f"the error budget is burning {side} {limit:g} times too fast"
        when = "" if measure.span == span_named else self._when(measure.span)
        sure = "over 99.9%" if value > 0.999 else percent(value)
        return f"it is {sure} certain that {claim}{when}"

    def _when(self, span: int | None) -> str:
        window = self._batch.spec.window
        return f" in the last {format_duration(span or window.size)}" if window else ""


def _against_usual(rate: float, usual: float) -> str:
    return f", a success rate of {percent(rate)} where {percent(usual)} is usual"
