"""Says in numbers what `burning` and `gone quiet` will do, by working it out, not by simulation."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import scipy

from bbstream.bayes.arrays import Floats
from bbstream.bayes.burning import FAST_BURNS, SLOW_BURN, Burn, Counts
from bbstream.bayes.incident import ODDS, SHORTEST_RECOVERY
from bbstream.bayes.silence import CHANCE, DAY, FEWEST_MINUTES, FEWEST_STEPS, Activity, spread
from bbstream.spec.builtins import BUILTINS, BURNING_FAST
from bbstream.spec.durations import UNITS, format_duration, format_length
from bbstream.spec.model import Spec
from bbstream.spec.priors import error_budget
from bbstream.text import listed, percent, rounded

_MINUTE = UNITS["m"]
_TRAFFIC = (0.1, 1, 10, 100)  # events a minute
_AT_TRAFFIC = "at 0.1, 1, 10 and 100 events a minute"
_HEALTHY = 0.5  # the share of its budget that a healthy key spends
_MOST_OBJECTIVES = 4
_QUANTILES = (np.arange(15) + 0.5) / 15
YEAR = 365 * UNITS["d"]
_RARE = 0.01  # Fewer false alarms a year than this are described as "less than once in 100 years".


def describe_burning(spec: Spec, name: str) -> Iterator[str]:
    assert spec.window
    burns = FAST_BURNS if name == BURNING_FAST else (SLOW_BURN,)
    spans = BUILTINS[name].spans(spec.window)
    stated = (spec.objective, *(each.value for each in spec.objectives_for))
    objectives = list(dict.fromkeys(filter(None, stated)))
    for objective in objectives[:_MOST_OBJECTIVES]:
        yield from _burning(burns, spans, spec.window.step, objective)
    if len(objectives) > _MOST_OBJECTIVES:
        yield "For the other objectives, use `bbstream simulate`."
    if name == BURNING_FAST:
        yield (
            f"It ends once the last {format_duration(SHORTEST_RECOVERY)} or more are {ODDS:,} "
            "times likelier at the objective than as part of the incident."
        )


def _burning(
    burns: Sequence[Burn], spans: Sequence[int], step: int, objective: float
) -> Iterator[str]:
    budget = float(error_budget(objective))
    limits = [float(burn.limit(np.array(budget))) for burn in burns]
    tests = ", or ".join(
        f"{percent(burn.certainty)} sure that over {100 * limit:.3g}% failed in "
        f"{format_duration(spans[burn.long])}"
        for burn, limit in zip(burns, limits, strict=True)
    )
    yield f"For an objective of {percent(objective)}, it must be {tests}."
    for rate in dict.fromkeys((1.0, min(1.0, 3 * limits[0]))):
        waits = [delay(burns, spans, step, budget, traffic, rate) for traffic in _TRAFFIC]
        what = "A total outage" if rate == 1 else f"A failure rate of {percent(rate)}"
        yield f"{what} typically fires it after {listed_waits(waits, spans[-1])}, {_AT_TRAFFIC}."
    traffic = np.geomspace(1e-5, 1, 41) / budget
    yearly = false_alarms(burns, spans, budget, traffic)
    worst = f"the worst traffic, near {rounded(traffic[yearly.argmax()], 1):,g} a minute"
    yield (
        "A key that spends half its budget, with independent failures, fires it falsely "
        f"{how_often(yearly.max())} at {worst if yearly.max() >= _RARE else 'any traffic'}."
    )


def delay(
    burns: Sequence[Burn],
    spans: Sequence[int],
    step: int,
    budget: float,
    traffic: float,
    failure_rate: float,
) -> int | None:
    """The time until the alert fires once a healthy key fails at this rate, on expected counts."""
    times = np.unique(np.geomspace(1, spans[-1] // step, 400).round()) * step

    def counts(index: int) -> Counts:
        bad = np.minimum(times, spans[index])
        failures = (failure_rate * bad + _HEALTHY * budget * (spans[index] - bad)) * traffic
        return (spans[index] * traffic - failures) / _MINUTE, failures / _MINUTE

    def seen(index: int) -> Counts:
        """The span's expected counts, raised to one event if fewer, as alerts skip empty spans."""
        successes, failures = counts(index)
        scale = max(1, _MINUTE / (spans[index] * traffic))
        return successes * scale, failures * scale

    fires = np.any([burn.holds(seen, np.full(len(times), budget)) for burn in burns], axis=0)
    return int(times[fires.argmax()]) if fires.any() else None


def false_alarms(
    burns: Sequence[Burn], spans: Sequence[int], budget: float, traffic: Floats
) -> Floats:
    """About how many false alarms a healthy key has a year, at each `traffic` (events a minute).

    An alarm starts when a failure comes while a `Burn`'s long span is one failure short of firing.
    The test on its short span is ignored, which can only raise the estimate.
    """
    yearly, failing = np.zeros(len(traffic)), _HEALTHY * budget
    for burn in burns:
        events = traffic[:, None] * spans[burn.long] / _MINUTE
        mean = events * (1 - failing)
        successes = np.maximum(mean + np.sqrt(mean) * scipy.special.ndtri(_QUANTILES), 0).round()
        short = _fewest_failures(burn, successes.ravel(), budget).reshape(successes.shape) - 1
        expected = events * failing
        chances = np.exp(short * np.log(expected) - expected - scipy.special.gammaln(short + 1))
        yearly += chances.mean(axis=1) * traffic * failing * YEAR / _MINUTE
    return yearly


def _fewest_failures(burn: Burn, successes: Floats, budget: float) -> Floats:
    """Find by bisection the fewest failures that satisfy `burn.is_sure`, given these successes."""
    too_few, enough = np.ones(len(successes)), np.full(len(successes), 2.0**16)
    budgets = np.full(len(successes), budget)
    while (enough - too_few > 1).any():
        middle = np.ceil((too_few + enough) / 2)
        is_sure = burn.is_sure((successes, middle), budgets)
        too_few, enough = np.where(is_sure, too_few, middle), np.where(is_sure, middle, enough)
    return enough


def describe_silence(step: int) -> Iterator[str]:
    waits = [_time_to_notice(traffic, step) for traffic in _TRAFFIC]
    listed = listed_waits(waits, UNITS["d"])
    yield f"A steady key that stops typically fires it after {listed}, {_AT_TRAFFIC}."
    yield (
        f"The silence must have a chance under 1 in {1 / CHANCE:,.0f}, so a steady key fires it "
        f"falsely {how_often(CHANCE * YEAR / _MINUTE)}, or less."
    )
    yield (
        "A key that stops each night or weekend fires it the first time, and not after that. "
        "One that often pauses is given longer."
    )
    yield (
        f"A key can't fire it until it has had events in {FEWEST_MINUTES} different minutes and "
        f"{FEWEST_STEPS} steps."
    )


def _time_to_notice(traffic: float, step: int) -> int | None:
    known = 2 * DAY
    activity = Activity(first=0, last=-1, steps=FEWEST_STEPS)
    activity.add(0, known - 1, spread(round(traffic * known), known))
    minutes = next((m for m in range(DAY) if activity.turns_unusual(known + m)), None)
    return minutes and math.ceil(minutes * _MINUTE / step) * step


def listed_waits(waits: Sequence[int | None], longest: int) -> str:
    beyond = f"over {format_length(longest)}"
    return listed([beyond if wait is None else format_length(wait) for wait in waits])


def how_often(yearly: float) -> str:
    if yearly < _RARE:
        return "less than once in 100 years"
    if yearly < 0.7:
        return f"about once in {rounded(1 / yearly, 2):g} years"
    return f"about {yearly:.2g} times a year" if yearly >= 1.5 else "about once a year"
