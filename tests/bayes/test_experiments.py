"""The measures of experiments, against their definitions in mpmath."""

import numpy as np
import pytest

from bbstream.bayes import Arms, Posterior, evaluate, posteriors
from bbstream.spec.measures import Measure
from tests.bayes.oracle import Exact, expectation, mp
from tests.bayes.support import (
    HARD_CASES,
    JEFFREYS,
    TWO_COINS,
    UNIFORM,
    close,
    measure,
    posterior_of,
    prior_of,
    value,
)

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(("prior", "successes", "failures"), HARD_CASES)
def test_density(prior, successes, failures):
    exact = Exact(prior, successes, failures)
    for rate in {float(rate) for rate in exact.landmarks((-20, 0, 3))} - {0, 1}:
        found = value("density", prior, successes, failures, at=rate)
        assert found == close(exact.density(mp.mpf(rate)), rel=1e-7)


def test_density_at_the_ends():
    assert [value("density", UNIFORM, 0, 4, at=end) for end in (0, 1)] == close([5, 0])
    assert value("density", JEFFREYS, 0, 4, at=0) == np.inf


def test_plugin_at_a_rate():
    expected = [mp.binomial(10, y) * 0.25**y * 0.75 ** (10 - y) for y in range(11)]
    assert value("plugin", TWO_COINS, 3, 1, M=10, at=0.25) == close(expected)
    assert value("plugin", UNIFORM, M=2, at=1.0) == [0, 0, 1]


def forecast(prior, counts, n, side, threshold, level=0.9):
    arguments = (("n", n), (side, threshold), ("level", level))
    return evaluate(Measure("forecast", arguments), posterior_of(prior, [counts]))[0]


@pytest.mark.parametrize(
    ("prior", "counts", "left", "side", "threshold"),
    [
        ([(1, 0.6, 0.4)], (16, 7), 17, "above", 0.6),
        (TWO_COINS, (9, 3), 40, "above", 0.6),
        (TWO_COINS, (9, 3), 40, "below", 0.6),
        (JEFFREYS, (0, 0), 30, "below", 0.1),
        (JEFFREYS, (1, 30), 60, "above", 0.5),
        (UNIFORM, (5, 10**12), 20, "above", 4e-12),
        (UNIFORM, (500_000_640_775, 499_999_359_225), 3, "above", 0.5),
    ],
)
def test_forecast_against_the_sum_over_outcomes(prior, counts, left, side, threshold):
    def is_sure(y):
        return getattr(Exact(prior, counts[0] + y, counts[1] + left - y), side)(threshold) > 0.9

    now = Exact(prior, *counts)
    expected = mp.fsum(now.predictive(left, y) for y in range(left + 1) if is_sure(y))
    assert 0 < expected < 1
    assert forecast(prior, counts, sum(counts) + left, side, threshold) == close(expected, 1e-7)


def test_a_forecast_far_ahead():
    """From a uniform prior, every number of successes is as likely as any other."""
    n = 10**12
    fewest = round((n + 1) * (1 - forecast(UNIFORM, (0, 0), n, "above", 0.25)))
    before, at = (Exact(UNIFORM, y, n - y).above(0.25) for y in (fewest - 100, fewest + 100))
    assert before < 0.9 < at


def test_a_forecast_at_or_past_its_end_goes_by_the_counts():
    assert [forecast(UNIFORM, (35, 5), n, "above", 0.6) for n in (10, 40)] == [1, 1]
    assert [forecast(UNIFORM, (25, 15), n, "above", 0.6) for n in (10, 40)] == [0, 0]
    assert not any(forecast(UNIFORM, (k, k), 1, "above", 0.5, level=0.5) for k in range(1, 40))


@pytest.mark.parametrize(
    ("prior", "baseline", "arm", "part"),
    [
        ([(0.5, 1, 3), (0.5, 6, 1)], (2, 1), (3, 0), 0),
        (UNIFORM, (30, 1e12), (40, 1e12), 1),
        (UNIFORM, (1e12, 4), (1e9, 2), 2),
        (JEFFREYS, (6.2e11, 3.8e11), (0, 12), 2),
    ],
)
def test_difference(prior, baseline, arm, part):
    gap = mp.mpf(measure("difference", posterior_of(prior, [baseline, arm]))[1, part])
    first, second = Exact(prior, *arm), Exact(prior, *baseline)
    below = expectation(second, lambda rate: first.below(rate + gap), -gap % 1)
    assert below == close((0.5, 0.025, 0.975)[part], 1e-7)


def test_the_difference_of_two_huge_arms_is_normal():
    rows = [(5e11, 5e11), (5e11 + 3e6, 5e11 - 3e6)]
    second, first = (Exact(UNIFORM, *row) for row in rows)
    reach = mp.sqrt(2 * (first.variance + second.variance)) * mp.erfinv(0.95)
    expected = [first.mean - second.mean + side * reach for side in (0, -1, 1)]
    assert measure("difference", posterior_of(UNIFORM, rows))[1] == close(expected, 1e-7)


def log_ratio(first, second, gap):
    """The highest log of the two likelihoods over their evidence, where the rates differ by gap."""

    def height(r):
        pairs = ((first, r + gap), (second, r))
        return mp.fsum(each.log_likelihood(rate) - each.log_evidence for each, rate in pairs)

    def slope(r):
        pairs = ((first, r + gap), (second, r))
        return sum(each.successes / rate - each.failures / (1 - rate) for each, rate in pairs)

    low, high = max(0, -gap), min(1, 1 - gap)
    for _ in range(110):
        middle = mp.mpf(low + high) / 2
        low, high = (middle, high) if slope(middle) > 0 else (low, middle)
    return height(middle)


def check_ends(first, second, ends):
    for end, outward in zip(map(mp.mpf, ends), (-1, 1), strict=True):
        slack = outward * 1e-9 * min(abs(end), ends[1] - ends[0])
        assert log_ratio(first, second, end - slack) > mp.log(0.05)
        assert abs(end + slack) >= 1 or log_ratio(first, second, end + slack) < mp.log(0.05)


@pytest.mark.parametrize(
    ("prior", "baseline", "arm"),
    [
        (UNIFORM, (40, 960), (84, 1116)),
        (TWO_COINS, (6.2e11, 3.8e11), (6.2e11, 3.80001e11)),
        (TWO_COINS, (6.2e11, 3.8e11), (2, 1)),
        (JEFFREYS, (0, 1e12), (0, 1e12)),
        (JEFFREYS, (1e12, 0), (1e9, 1)),
        (UNIFORM, (0, 5), (7, 0)),
        (UNIFORM, (0, 0), (3, 4)),
        (UNIFORM, (0, 0), (0, 0)),
        ([(1, 1e6, 1)], (2, 30), (5, 1)),
    ],
)
def test_anytime_difference(prior, baseline, arm):
    ends = measure("anytime_difference", posterior_of(prior, [baseline, arm]))
    assert np.isnan(ends[0]).all()
    check_ends(Exact(prior, *arm), Exact(prior, *baseline), ends[1])


def test_anytime_difference_takes_each_arms_own_prior():
    priors = [(prior_of(each), None) for each in (TWO_COINS, JEFFREYS)]
    arms = Arms(np.zeros(2, int), np.array([True, False]))
    both = posteriors(priors, np.arange(2), np.array([20.0, 5]), np.array([10.0, 40]), arms)
    ends = evaluate(Measure("anytime_difference", (("level", 0.95),)), both)[1]
    check_ends(Exact(JEFFREYS, 5, 40), Exact(TWO_COINS, 20, 10), ends)


@pytest.mark.parametrize(
    ("trials", "shares"),
    [
        ((10_000, 8_000), (50, 50)),
        ((10, 11), (50, 50)),
        ((5e11 + 4e6, 5e11 - 4e6), (50, 50)),
        ((9e11 + 2e6, 7e10, 3e10 - 2e6), (90, 7, 3)),
        ((40, 55), (40, 40, 20)),
        ((30,), (50, 50)),
    ],
)
def test_srm(trials, shares):
    """Arms past the end of `trials` have had no event."""
    pairs = list(zip(map(mp.mpf, trials), shares, strict=False))
    planned = mp.fsum(n * mp.log(mp.mpf(share) / 100) for n, share in pairs)
    dirichlet = mp.fsum(mp.loggamma(share + n) - mp.loggamma(share) for n, share in pairs)
    dirichlet -= mp.loggamma(100 + sum(trials)) - mp.loggamma(100)
    group, counts = np.zeros(len(trials), int), np.array(trials, float)
    arms = Arms(group, group > 0, len(shares), group, np.array(shares[: len(trials)]) / 100)
    found = measure("srm", Posterior(prior_of(UNIFORM), counts // 3, counts - counts // 3, arms))
    assert found == close([min(1, mp.exp(planned - dirichlet))] * len(trials), 1e-7)
