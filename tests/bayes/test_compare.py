import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.bayes.oracle import Exact, expectation, mp, p_greater
from tests.bayes.support import (
    JEFFREYS,
    TWO_COINS,
    UNIFORM,
    close,
    counts,
    measure,
    posterior_of,
    priors,
)

# The baseline's counts, then the arm's. The arm's alphas are whole, for the oracle's finite sum.
PAIRS = [
    (UNIFORM, (7, 6), (10, 3)),
    (TWO_COINS, (6.2e8, 3.8e8), (66, 34)),
    (UNIFORM, (30, 1e12), (40, 1e12)),
    (UNIFORM, (900, 100), (100, 900)),
    ([(1, 1, 0.5)], (40, 0), (25, 0)),
    ([(1, 1, 1e-4)], (3, 0), (9, 0)),
]


@pytest.mark.parametrize(("prior", "baseline", "arm"), PAIRS)
def test_two_arms_against_the_finite_sum(prior, baseline, arm):
    expected = p_greater(Exact(prior, *arm), Exact(prior, *baseline))
    posterior = posterior_of(prior, [baseline, arm])
    assert measure("p_best", posterior) == close([1 - expected, expected], rel=1e-7)
    assert measure("p_beats_baseline", posterior)[1] == close(expected, rel=1e-7)


@pytest.mark.parametrize(("prior", "baseline", "arm"), PAIRS)
def test_rates_near_one_mirror_those_near_zero(prior, baseline, arm):
    mirrored = posterior_of([(w, b, a) for w, a, b in prior], [baseline[::-1], arm[::-1]])
    posterior = posterior_of(prior, [baseline, arm])
    for name in ("p_best", "expected_loss"):
        assert measure(name, mirrored)[::-1] == close(measure(name, posterior), rel=1e-7)


@pytest.mark.parametrize(("prior", "baseline", "arm"), [PAIRS[0], *PAIRS[2:]])
def test_expected_loss_against_the_finite_sum(prior, baseline, arm):
    first, second = Exact(prior, *arm), Exact(prior, *baseline)
    # E[X; X > Y] is X's mean times P(X > Y) with one more success for X.
    gain = first.mean * p_greater(Exact(prior, arm[0] + 1, arm[1]), second)
    cost = second.mean * p_greater(first, Exact(prior, baseline[0] + 1, baseline[1]))
    expected = [gain - cost, gain - cost + second.mean - first.mean]
    found = measure("expected_loss", posterior_of(prior, [baseline, arm]))
    assert found == close(expected, rel=1e-7)


def test_fifty_arms_whose_cdfs_are_powers():
    shapes = np.arange(1.0, 51) ** 3
    posterior = posterior_of(UNIFORM, [(shape - 1, 0) for shape in shapes])
    assert measure("p_best", posterior) == close(shapes / shapes.sum(), rel=1e-7)
    losses = 1 / (shapes + 1) - 1 / (shapes.sum() + 1)
    assert measure("expected_loss", posterior) == close(losses, rel=1e-7)


@settings(max_examples=30)
@given(priors, st.lists(st.tuples(counts, counts), min_size=2, max_size=5))
def test_one_arm_is_best_and_all_agree_on_the_expected_best_rate(prior, rows):
    posterior = posterior_of(prior, rows)
    assert measure("p_best", posterior).sum() == close(1, rel=1e-8)
    best = measure("expected_loss", posterior) + measure("mean", posterior)
    assert best == close(np.full(len(rows), best[0]), rel=1e-8)


@pytest.mark.parametrize(
    ("prior", "baseline", "arm", "margin"),
    [
        (UNIFORM, (6e8, 4e8), (64, 36), 0.05),
        (JEFFREYS, (0, 40), (0, 25), -0.01),
        (UNIFORM, (1e10, 9), (1e10, 3), 3e-10),
    ],
)
def test_a_margin(prior, baseline, arm, margin):
    above = Exact(prior, *arm).above
    expected = expectation(Exact(prior, *baseline), lambda x: above(x + margin), -margin % mp.one)
    found = measure("p_beats_baseline", posterior_of(prior, [baseline, arm]), margin=margin)
    assert found[1] == close(expected, rel=1e-7)


def test_margins_that_settle_the_matter():
    posterior = posterior_of(JEFFREYS, [(0, 3), (4, 0)])
    assert measure("p_beats_baseline", posterior, margin=1)[1] == 0
    assert measure("p_beats_baseline", posterior, margin=-1)[1] == close(1)


@pytest.mark.parametrize(
    ("prior", "baseline", "arm"),
    [(UNIFORM, (6e8, 4e8), (6, 4)), (JEFFREYS, (0, 40), (0, 25)), (UNIFORM, (1e10, 9), (1e10, 3))],
)
def test_lift_is_the_quantiles_of_the_ratio(prior, baseline, arm):
    above, exact = Exact(prior, *arm).above, Exact(prior, *baseline)
    lifts = measure("lift", posterior_of(prior, [baseline, arm]), level=0.9)[1]
    for lift, chance in zip(lifts, (0.5, 0.95, 0.05), strict=True):
        ratio = 1 + mp.mpf(lift)
        found = expectation(exact, lambda x, ratio=ratio: above(x * ratio), 1 / ratio)
        assert float(found) == close(chance, rel=1e-8)


@pytest.mark.parametrize(("baseline", "arm"), [(1, 1), (1e-3, 2e-3), (1e12, 3e12)])
def test_lift_of_powers_whose_log_ratio_is_a_double_exponential(baseline, arm):
    posterior = posterior_of([(1, 1e-4, 1)], [(baseline - 1e-4, 0), (arm - 1e-4, 0)])
    expected = np.expm1(np.log(0.1 * (arm + baseline) / baseline) / arm)
    assert measure("lift", posterior, level=0.8)[1, 1] == close(expected, rel=1e-7)


def test_who_is_compared_with_whom():
    rows = [(5, 5), (1, 9), (9, 1), (5, 5), (2, 2), (3, 3), (3, 3)]
    posterior = posterior_of(UNIFORM, rows, group=[7, 40, -1, 7, -1, 2, 2], baselines=(3, 4))
    nan = np.nan
    expected = {
        "p_best": [0.5, nan, nan, 0.5, nan, 0.5, 0.5],
        "p_beats_baseline": [0.5, nan, nan, nan, nan, nan, nan],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(measure(name, posterior), values)
    assert np.isnan(measure("expected_loss", posterior)[1])
    assert np.isnan(measure("lift", posterior)[1:]).all()
