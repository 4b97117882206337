"""The beta-binomial's tails and ranges, against sums and integrals in mpmath."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bbstream.bayes.beta_binomial import at_least, central_range
from bbstream.bayes.usual_departure import is_sure
from tests.bayes.oracle import log_beta, mp


def chances(first, last, n, a, b):
    """Those of each count from `first` to `last`, both included."""
    a, b = mp.mpf(a), mp.mpf(b)
    chance = mp.binomial(n, first) * mp.exp(log_beta(a + first, b + n - first) - log_beta(a, b))
    for k in range(first, last + 1):
        yield chance
        if k < n:
            chance *= (n - k) * (a + k) / ((k + 1) * (b + n - k - 1))


def exact_tail(k, n, a, b):
    """It sums the shorter side. Seventy digits leave plenty after the subtraction."""
    if n - k <= max(k, 3000):
        return mp.fsum(chances(k, n, n, a, b))
    return 1 - mp.fsum(chances(0, k - 1, n, a, b))


def ours(function, *numbers, **options):
    return function(*np.array(numbers, float)[:, None], **options)[0]


def shapes(mean, variance):
    variance = min(variance, 0.5 / (mean * (1 - mean)))  # the widest Beta that `usual` gives
    return 1 / (variance * (1 - mean)), 1 / (variance * mean)


def powers(low, high):
    return st.floats(low, high).map(lambda exponent: 10**exponent)


@settings(max_examples=80)
@given(powers(0, 3.4), powers(-6, -0.3), powers(-6, 4), st.floats(0, 1), st.booleans())
def test_every_tail_of_a_small_window(n, mean, variance, place, is_mirrored):
    n, (a, b) = round(n), shapes(mean, variance)[:: 1 - 2 * is_mirrored]
    k = round(place**3 * n)
    wanted = float(exact_tail(k, n, a, b))
    assert ours(at_least, k, n, a, b) == pytest.approx(wanted, rel=1e-6, abs=1e-280)


@pytest.mark.parametrize("n", [10**5, 10**9, 10**12])
@pytest.mark.parametrize("expected", [0.01, 30, 1000])
@pytest.mark.parametrize("variance", [1e-6, 0.05, 4, 300])
def test_the_tails_of_a_large_window(n, expected, variance):
    a, b = shapes(expected / n, variance)
    deviation = (expected + variance * expected**2) ** 0.5
    for z in (-1, 0.5, 3, 8):
        k = min(max(1, round(expected + z * deviation)), 3000)
        wanted = float(exact_tail(k, n, a, b))
        assert ours(at_least, k, n, a, b) == pytest.approx(wanted, rel=1e-6, abs=1e-50)


@pytest.mark.parametrize(("mean", "variance", "rate"), [(0.01, 0.04, 0.03), (0.5, 1e-3, 0.55)])
def test_with_endless_trials_the_tail_is_the_betas(mean, variance, rate):
    a, b = shapes(mean, variance)
    wanted = float(mp.betainc(b, a, 0, 1 - mp.mpf(rate), regularized=True))
    assert ours(at_least, rate * 1e15, 1e15, a, b) == pytest.approx(wanted, rel=1e-6)


@given(powers(0, 3.5), powers(-4, -0.3), powers(-6, 3), st.booleans())
def test_a_range_leaves_a_fortieth_on_each_side(n, mean, variance, is_mirrored):
    n, (a, b) = round(n), shapes(mean, variance)[:: 1 - 2 * is_mirrored]
    low, high = map(int, ours(central_range, n, a, b, tail=0.025))
    each = np.array([*chances(0, n, n, a, b)], float)
    for beyond, edge in ((each[:low].sum(), each[low]), (each[high + 1 :].sum(), each[high])):
        assert beyond <= 0.0275  # a wide range is found from a Beta of the same mean and variance
        assert beyond + edge >= 0.0225


def test_a_rows_digits_do_not_depend_on_the_other_rows():
    random = np.random.default_rng(1)
    n = np.rint(10 ** random.uniform(0, 7, 600))
    a, b = 10 ** random.uniform(-1, 4, (2, 600))
    k = np.rint(n * random.beta(a / 5, b / 5))
    rows = np.array([k, n, a, b]).T
    assert at_least(k, n, a, b).tolist() == [ours(at_least, *row) for row in rows]
    alone = [ours(central_range, *row[1:], tail=0.025).tolist() for row in rows]
    assert central_range(n, a, b, 0.025).tolist() == alone


def test_the_bound_that_spares_an_outage_its_tail_never_passes_too_large_a_tail():
    random = np.random.default_rng(1)
    n = np.rint(10 ** random.uniform(0.5, 6, 3000))
    mean, variance = 10 ** random.uniform(-4, -0.3, 3000), 10 ** random.uniform(-4, 0.5, 3000)
    k = np.rint(n * (mean + (1 - mean) * random.random(3000) ** 2))
    tails = at_least(k, n, 1 / (variance * (1 - mean)), 1 / (variance * mean))
    assert not is_sure(k, n, mean, variance, 0.999 * tails).any()
    assert is_sure(k, n, mean, variance, 1.001 * tails).mean() > 0.4
