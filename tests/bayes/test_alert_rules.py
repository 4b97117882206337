"""The numbers behind the built-in alert conditions."""

from itertools import accumulate

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bbstream.bayes.burning import FAST_BURNS, SLOW_BURN
from bbstream.bayes.incident import Incident
from bbstream.bayes.scalars import log_predictive
from bbstream.bayes.silence import DAY, Activity
from benchmarks.silences import PATTERNS, firings

counts = st.one_of(st.integers(0, 2000), st.integers(0, 18).map(lambda power: 10**power))


@given(counts, counts, st.integers(0, 5000), st.integers(0, 5000))
def test_the_predictive_matches_mpmath_after_any_counts(a, b, successes, failures):
    with mpmath.workdps(60):
        alpha, beta = mpmath.mpf(a + 0.5), mpmath.mpf(b + 0.5)
        rising = mpmath.rf(alpha, successes) * mpmath.rf(beta, failures)
        exact = float(mpmath.log(rising / mpmath.rf(alpha + beta, successes + failures)))
    assert log_predictive(a + 0.5, b + 0.5, successes, failures) == pytest.approx(exact, abs=1e-9)


@pytest.mark.parametrize("burn", [*FAST_BURNS, SLOW_BURN])
@pytest.mark.parametrize("budget", [0.5, 0.2, 1e-3, 1e-5])
def test_bounds_never_change_what_a_burn_is_sure_of(burn, budget):
    worth, limit = max(10, 0.01 / budget), min(burn.factor * budget, (1 + budget) / 2)
    pairs = [(s, f) for s in (0, 3, 40, 900) for f in (1, 2, 7, 60)]
    pairs += [
        (round(f * (1 - limit) / limit / x), f) for f in (5, 41) for x in (0.9, 1.1, 1.4, 2, 4)
    ]
    counts, budgets = tuple(np.array(pairs, float).T), np.full(len(pairs), budget)
    verdicts = zip(burn.is_sure(counts, budgets), burn.is_likely(counts, budgets), strict=True)
    for (successes, failures), verdict in zip(pairs, verdicts, strict=True):
        shapes = failures + budget * worth, successes + (1 - budget) * worth
        with mpmath.workdps(40):
            exact = 1 - mpmath.betainc(*shapes, 0, limit, regularized=True)
        assert verdict == (exact > burn.certainty, exact >= 0.5)


@given(st.lists(st.tuples(st.integers(1, 30), st.integers(0, 3)), min_size=1, max_size=14))
def test_the_blocks_keep_the_best_of_all_cuts(steps):
    def best(parts):
        cuts = list(accumulate(parts, lambda a, b: (a[0] + b[0], a[1] + b[1]), initial=(0, 0)))
        total = cuts[-1]
        rests = ((s, f, total[0] - s, total[1] - f) for s, f in cuts)
        return max(
            s2 * np.log(0.999) + f2 * np.log(0.001) - log_predictive(s + 0.5, f + 0.5, s2, f2)
            for s, f, s2, f2 in rests
        )

    incident = Incident(0.001, 0.006, [(0, 0, 9)], 0)
    for minute, step in enumerate(steps):
        incident.add(minute, *step)
    assert best([block[1:] for block in incident.blocks]) == pytest.approx(best([(0, 9), *steps]))


def test_an_incident_and_an_activity_stay_small():
    incident, activity = Incident(0.001, 0.006, [], 0), Activity(0, -1)
    for step in range(500):
        incident.add(step, step, 1)
        activity.add(200 * step, 200 * step, 1)
    assert len(incident.blocks) == len(activity.days) == 16
    assert activity.bits.bit_length() <= 16 * DAY


def drawn(pattern, traffic, days, start=0):
    random = np.random.default_rng(1)
    minutes = np.arange(days * DAY, dtype=float) + start
    return random.poisson(traffic * PATTERNS[pattern](minutes, random)).tolist()


@pytest.mark.parametrize("traffic", [0.1, 2, 100])
@pytest.mark.parametrize("pattern", ["a daily cycle, down to nothing", "a cycle, in clumps"])
def test_a_daily_cycle_is_no_silence(pattern, traffic):
    assert list(firings(drawn(pattern, traffic, 9, DAY // 2), DAY // 2)) == []


def test_nights_and_weekends_fire_once_each_and_hide_no_death():
    history = drawn("office hours", 10, 23)  # up to the start of a Wednesday
    night, weekend, missed_morning = firings(history + [0] * DAY, 0)
    assert (night // DAY, weekend // DAY, missed_morning // 60) == (0, 5, 23 * 24 + 11)
    *_, at_noon = firings(history[: -DAY // 2] + [0] * DAY, 0)
    assert 0 < at_noon - 22.5 * DAY < 10


def test_a_second_outage_is_noticed_as_soon_but_a_habit_of_pausing_is_learnt():
    counts = [10] * 120 + ([0] * 40 + [10] * 70) * 5 + [0] * 200
    assert list(firings(counts, 0)) == [124, 234, 344, 454, 670 + 120]


def test_yesterdays_outage_does_not_hide_todays():
    day = [10] * DAY
    broken = day[:600] + [0] * 120 + day[720:]
    assert [each % DAY for each in firings(day * 2 + broken * 2, 0)] == [606, 606]


# Each outage's start and length. The last must be noticed as soon as the first.
OUTAGES = {
    "at the same time as last week": [(0, 180), (7 * DAY, 180)],
    "during the hours of last week's long one": [(0, 2 * DAY), (7 * DAY + 300, 180)],
    "at the same time as yesterday's long one": [(0, 480), (DAY, 60)],
    "during the hours of yesterday's long one": [(0, 900), (DAY + 240, 60)],
    "the third today": [(0, 30), (180, 30), (360, 30)],
    "the fourth in a row": [(0, 30), (35, 30), (70, 30), (105, 30)],
    "the third in three days": [(0, 120), (DAY + 200, 120), (2 * DAY - 300, 120)],
    "the third at one time of day": [(0, 120), (DAY, 120), (2 * DAY, 120)],
    "days after a day of crashes": [*((90 * n, 30) for n in range(9)), (3 * DAY, 30)],
}


@pytest.mark.parametrize("history", [120, DAY + 600, 3 * DAY, 8 * DAY])
@pytest.mark.parametrize("outages", OUTAGES.values(), ids=OUTAGES)
def test_earlier_outages_hide_no_later_one(outages, history):
    last = history + outages[-1][0]
    counts = drawn("steady", 10, last // DAY + 2)[: last + 10]
    for start, length in outages:
        for minute in range(history + start, min(history + start + length, len(counts))):
            counts[minute] = 0
    assert last <= list(firings(counts, 0))[-1] < last + 10


def test_a_short_break_at_one_time_is_learnt_in_three_days_or_two_weeks():
    day = [10] * DAY
    broken = day[:600] + [0] * 60 + day[660:]
    assert [each // DAY for each in firings(broken * 6, 0)] == [0, 1, 2]
    assert [each // DAY for each in firings((broken + day * 6) * 4, 0)] == [0, 7]
