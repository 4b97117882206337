import pytest

from tests.bayes.oracle import Exact
from tests.bayes.support import (
    HARD_CASES,
    TWO_COINS,
    UNIFORM,
    check_quantiles,
    check_tails,
    close,
    value,
)


@pytest.mark.parametrize("case", HARD_CASES)
def test_quantiles_invert_the_cdf(case):
    check_quantiles(*case)


@pytest.mark.parametrize("case", HARD_CASES)
def test_tails_keep_their_digits_far_out(case):
    check_tails(*case)


def test_the_interval_that_scipy_turns_upside_down():
    low, high = value("interval", [(1, 1000, 1e9)])
    exact = Exact([(1, 1000, 1e9)])
    assert [float(exact.below(low)), float(exact.above(high))] == close([0.025, 0.025])


def test_the_tail_that_scipy_sums_as_binomial_terms():
    found = value("p", [(1, 39, 2e9)], side="<", threshold=1.9e-8)
    assert found == close(Exact([(1, 39, 2e9)]).below(1.9e-8), rel=1e-12)


def test_a_median_in_the_gap_between_two_peaks():
    prior = [(0.5, 100, 900), (0.5, 600, 200)]
    exact, median = Exact(prior), value("median", prior)
    lower, upper = Exact(prior[:1]), Exact(prior[1:])
    assert exact.density(median) < 1e-40
    assert float(lower.above(median) / upper.below(median)) == close(1)


def test_a_level_next_to_one():
    level = 1 - 2.0**-50
    assert value("interval", UNIFORM, 0, 1e6, level=level)[1] == close(1 - 2 ** (-51 / 1_000_001))


@pytest.mark.parametrize(
    ("side", "threshold", "chance"), [("<", 0, 0), ("<", 1, 1), (">", 0, 1), (">", 1, 0)]
)
def test_thresholds_at_the_ends(side, threshold, chance):
    assert value("p", TWO_COINS, 3, 4, side=side, threshold=threshold) == chance
