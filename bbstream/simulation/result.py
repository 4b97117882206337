"""What happened in the runs, as figures and as sentences that give each one's Monte Carlo error."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from bbstream.bayes import Posterior, evaluate
from bbstream.bayes.arrays import Floats
from bbstream.simulation.scenario import Scenario
from bbstream.spec.durations import SECOND, UNITS, format_duration
from bbstream.spec.measures import Measure
from bbstream.spec.priors import JEFFREYS
from bbstream.text import counted

Times = list[list[int]]  # for each run, a list of times in order
_LEVEL = 0.95


@dataclass(frozen=True)
class AlertTimes:
    pages: Times  # each change from `ok` or `pending` to `firing`, of any arm
    ends: Times  # each change from `firing` to `ok`

    @property
    def counts(self) -> Floats:
        return np.array([len(times) for times in self.pages], float)


@dataclass(frozen=True)
class Result:
    runs: int
    alerts: dict[str, AlertTimes]
    passed: int | None  # how many runs the gate let through
    since: int  # when the rate last changed

    def summary(self) -> dict[str, Any]:
        alerts = {}
        for name, alert in self.alerts.items():
            median = float(np.median(waits(alert.pages, self.since))) / SECOND
            alerts[name] = {
                "fired": float(np.mean(alert.counts > 0)),
                "pages": float(alert.counts.mean()),
                "median_seconds": median if math.isfinite(median) else None,
            }
        require = None if self.passed is None else self.passed / self.runs
        return {"runs": self.runs, "alerts": alerts, "require": require}


def waits(times: Times, since: int) -> Floats:
    """For each run, the wait from `since` to the next of its `times`, or infinity if none."""
    return np.array([next((t - since for t in own if t > since), math.inf) for own in times], float)


def describe(result: Result, scenario: Scenario) -> Iterator[str]:
    runs, step = result.runs, format_duration(min(scenario.step, scenario.duration))
    past = f" after a healthy past of {format_duration(scenario.past)}" * bool(scenario.past)
    yield (
        f"{counted(runs, 'run')} of {format_duration(scenario.duration)}{past}, with a "
        f"look every {step}. In brackets is the Monte Carlo error, as a {_LEVEL:.0%} range."
    )
    for name, alert in result.alerts.items():
        yield f"`{name}` fired in {_share(int(np.count_nonzero(alert.counts)), runs)}."
        if alert.counts.any():
            yield from (f"  {line}" for line in _details(alert, result.since))
    if result.passed is not None:
        yield f"The gate passed {_share(result.passed, runs)}."


def _details(alert: AlertTimes, since: int) -> Iterator[str]:
    counts, runs = alert.counts, len(alert.pages)
    if counts.max() > 1 and runs > 1:
        mean, error = counts.mean(), counts.std(ddof=1) / math.sqrt(runs)
        reach = error * scipy.special.stdtrit(runs - 1, (1 + _LEVEL) / 2)
        bounds = f"{max(0, mean - reach):.2f} to {mean + reach:.2f}"
        yield f"It did so {mean:.2f} times a run ({bounds})."
    if early := sum(bool(times and times[0] <= since) for times in alert.pages):
        yield f"It fired before the change in {_share(early, runs)}."
    ordered = np.sort(waits(alert.pages, since))
    if math.isfinite(median := float(np.median(ordered))):
        # A confidence interval for the median, from ranks: the count of runs under it is binomial.
        rank = int((scipy.special.bdtr(np.arange(runs), runs, 0.5) <= (1 - _LEVEL) / 2).sum())
        low, high = (ordered[rank - 1], ordered[-rank]) if rank else (0, math.inf)
        bounds = f"{_time(low)} to {_time(high)}"
        start = "the change" if since else "the start"
        yield f"The median time from {start} was {_time(median)} ({bounds})."


def _share(count: int, runs: int) -> str:
    posterior = Posterior(JEFFREYS, np.array([count], float), np.array([runs - count], float))
    low, high = evaluate(Measure("interval", (("level", _LEVEL),)), posterior)[0]
    low, high = low if count else 0, high if count < runs else 1
    digits = max(1, len(str(runs)) - 3)
    return f"{count / runs:.{digits}%} of runs ({low:.{digits}%} to {high:.{digits}%})"


def _time(microseconds: float) -> str:
    if math.isinf(microseconds):
        return "never"
    unit = next((unit for unit, length in UNITS.items() if microseconds >= length), "s")
    return f"{round(microseconds / UNITS[unit], 1):g}{unit}"
