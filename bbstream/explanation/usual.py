"""Says in numbers what `below usual` and `above usual` will do, for an example key."""

import math
from collections.abc import Iterator

import numpy as np

from bbstream.bayes.incident import ODDS
from bbstream.bayes.usual import Recent, Residuals, Usual, learn
from bbstream.bayes.usual_cells import FEWEST_DAYS
from bbstream.bayes.usual_departure import (
    IS_FIRING,
    LEAST_EXTRA,
    LEAST_RATIO,
    WATCH_SIZE,
    Judge,
    is_sure,
)
from bbstream.bayes.usual_fit import spread
from bbstream.engine import history_needed, layout_of
from bbstream.explanation.builtins import YEAR, how_often, listed_waits
from bbstream.spec.builtins import BELOW_USUAL
from bbstream.spec.durations import UNITS, format_duration
from bbstream.spec.model import Spec
from bbstream.text import listed, rounded

# The example key: MEAN is its rate of the outcome that the alert watches (failures, for `below
# usual`), and WANDER is that rate's relative variance from day to day.
MEAN, WANDER = 0.01, 0.2**2
_SIZES = (10, 100, 1_000, 10_000)
_RISES = (0.03, 0.1, 1.0)
_MOST_WINDOWS = 2_000
_ROWS = 14


def describe_learning(spec: Spec, span: int) -> Iterator[str]:
    assert spec.window
    layout = layout_of(span, spec.window)
    over = format_duration(span)
    yield f"What is usual for a key is learnt from its windows in the {over} before."
    yield f"{history_needed(spec, span)} Until then, `usual over {over}` is null."
    if layout.slots > 1:
        weekday = ", and after two weeks for the weekday" * layout.knows_weekdays
        yield f"After {FEWEST_DAYS} days it allows for the time of day, in UTC{weekday}."
    elif layout.knows_weekdays:
        yield "After two weeks it allows for the weekday."
    elif layout.size < UNITS["d"]:
        yield "It takes a span of 7d or more to allow for the time of day."


def describe_departure(spec: Spec, name: str, span: int) -> Iterator[str]:
    assert spec.window
    size, step = spec.window.size, spec.window.step
    judge = Judge.of(size, step, span)
    outcome, outcomes = ("failure", "failures") if name == BELOW_USUAL else ("success", "successes")
    yield (
        f"One window must have a chance under 1 in {_rough(1 / judge.chance)}, and windows that "
        f"lean the same way are also judged together. To matter, the odds of {outcome} must be "
        f"{LEAST_RATIO:g} times the usual, with {LEAST_EXTRA} more {outcomes} than expected."
    )
    keys = [(trials, learnt(trials, span // size)) for trials in _SIZES]
    counts = (fewest_to_fire(judge, *key) for key in keys)
    yield (
        f"Take a key with {MEAN:.0%} {outcomes}, give or take a fifth from day to day, and "
        f"{listed([f'{trials:,}' for trials in _SIZES])} events a window. One window fires it with "
        f"{listed([f'{count:,}' if count else 'no number of' for count in counts])} {outcomes}."
    )
    most = max(1, min(span // 3 // step, _MOST_WINDOWS))
    for rate in _RISES:
        waits = [windows_to_fire(judge, *key, rate, most) for key in keys]
        after = listed_waits([wait and wait * step + size - step for wait in waits], most * step)
        yield f"A rise to {rate:.0%} {outcomes} typically fires it after {after}."
    # Double the chance, as the test on several windows together adds about as many false alarms.
    yearly = 2 * judge.chance * YEAR / math.sqrt(size * step)
    yield (
        f"A key that keeps to its habits fires it falsely {how_often(yearly)}, or less. "
        f"For 10,000 keys, that is at most {_rough(10_000 * yearly / 12)} times a month."
    )
    yield (
        f"It ends once the latest windows are {ODDS:,} times likelier at the usual rate than at "
        f"the incident's. A change that lasts becomes usual within {format_duration(span)}."
    )


def learnt(trials: int, windows: int) -> Usual:
    """What `usual` learns of the example key from `windows` windows of `trials` events each.

    A window's weight depends on the variance, so the estimate is repeated until it settles.
    """
    binomial = trials * MEAN * (1 - MEAN)
    usual = Usual(MEAN, 1 / binomial + WANDER, WANDER, WANDER)
    for _ in range(20):
        counts = np.rint(trials * np.array([1 - MEAN, MEAN]))[:, None, None].repeat(2, axis=1)
        mean, variance, *_ = np.array(usual)[:, None]
        pair = learn(counts[0], counts[1], mean, variance, Recent(*np.zeros((4, 1))))[1]
        weight, precision = pair.weight[-1], pair.precision[-1]
        sums = 1, weight, weight * WANDER, precision, precision * WANDER
        rows = Residuals(*(np.full((1, _ROWS), each * windows / _ROWS) for each in sums))
        estimate, lasting = (each.item() for each in spread(rows, np.array([binomial])))
        usual = Usual(MEAN, math.sqrt(estimate * usual.variance), lasting, lasting)
    lasting = min(usual.lasting, usual.variance)
    return usual._replace(lasting=lasting, daily=lasting)


def fewest_to_fire(judge: Judge, trials: int, usual: Usual) -> int | None:
    counts = np.unique(np.geomspace(1, trials, 400).round())
    n, mean, variance = (np.full(len(counts), float(x)) for x in (trials, *usual[:2]))
    fires = is_sure(counts, n, mean, variance, judge.chance)
    return int(counts[fires.argmax()]) if fires.any() else None


def windows_to_fire(judge: Judge, trials: int, usual: Usual, rate: float, most: int) -> int | None:
    """How many windows of expected counts at `rate` fire the alert, or None if over `most`."""
    if (fewest := fewest_to_fire(judge, trials, usual)) and rate * trials >= fewest:
        return 1
    window = judge.window(np.full(most, trials), np.full(most, rate * trials), usual)
    watches = np.zeros((WATCH_SIZE, most))  # column i: the alert's sums before window i
    watches[: len(window.sums), 1:] = window.sums.cumsum(axis=1)[:, :-1]
    ends = judge.step_length * np.arange(1, most + 1)
    fires = judge.step(watches, window, ends, np.zeros(most, bool))[IS_FIRING]
    return int(fires.argmax()) + 1 if fires.any() else None


def _rough(number: float) -> str:
    return f"{rounded(number, 2):,.10g}"
