"""What clustered trials are worth."""

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bbstream.bayes.clusters import ClusterSums, effective_trials, terms


def worth(clusters):
    return effective_trials(
        ClusterSums(*map(sum, zip(*(terms(*c) for c in clusters), strict=True)))
    )


def t_quantile(freedom):
    def tail(t):
        return mp.betainc(freedom / 2, 0.5, 0, freedom / (freedom + t * t), regularized=True)

    return mp.findroot(lambda t: tail(t) - 0.05, 2)


def test_even_clusters_follow_korn_and_graubard():
    clusters = [(k, 10) for k in (2, 9, 5, 10, 7, 3, 8, 6, 1, 9) * 6]
    m, n, rate = 60, 600, mp.mpf(360) / 600
    variance = mp.mpf(m) / (m - 1) * sum((k - rate * size) ** 2 for k, size in clusters) / n**2
    effect = variance / (rate * (1 - rate) / (n - 1))
    doubt = (1 + rate * (1 - rate) * n**2 / (n - 1) / effect / 5) ** -3
    effect *= (t_quantile(mp.mpf(m - 1)) / t_quantile(mp.mpf(n - 1))) ** 2
    expected = n / (effect + doubt * (10 - effect))
    assert worth(clusters) == pytest.approx(float(expected), rel=1e-6)


def test_large_clusters_that_look_alike_do_not_hide_what_the_small_ones_show():
    clusters = [(270, 300)] * 5 + [(10, 10)] * 180 + [(0, 10)] * 20
    m, n, squares = 205, 3500, 5 * 300**2 + 200 * 10**2
    between = sum(size * (k / size - 0.9) ** 2 for k, size in clusters) / (m - 1)
    within = 5 * 300 * 0.9 * 0.1 / (n - m)
    correlation = (between - within) / (between + ((n - squares / n) / (m - 1) - 1) * within)
    largest = mp.mpf(squares) ** 3 / (5 * 300**3 + 200 * 10**3) ** 2
    correlation *= float(t_quantile(mp.mpf(n - 1)) / t_quantile(largest)) ** 2
    assert worth(clusters) == pytest.approx(n / (1 + (squares / n - 1) * correlation))


def test_large_clusters_that_fail_more_often_allow_for_more_of_them_to_come():
    """The same three clusters of 100 are worth far less beside small ones that seldom fail."""
    large, alike, better = [(70, 100)] * 3, [(3, 5), (4, 5)] * 150, [(5, 5), (4, 5)] * 150
    assert worth(large + alike) == 1800
    k, n = np.array(large + better).T
    robust = np.sum((k - n * k.sum() / 1800) ** 2) / (k.sum() * (1 - k.sum() / 1800))
    assert 1800 / robust / 10 < worth(large + better) < 1800 / robust / 3


@pytest.mark.parametrize("failures", [0, 1, 60])
def test_clusters_of_one_trial_are_independent(failures):
    assert worth([(0, 1)] * failures + [(1, 1)] * 140) == pytest.approx(140 + failures)


def test_with_no_failure_a_cluster_is_worth_about_one_trial():
    assert worth([(100, 100)] * 30) == pytest.approx(30)
    assert worth([(100, 100)] * 29 + [(99, 100)]) < 60


def test_one_cluster_is_one_trial_and_one_huge_cluster_little_more():
    assert (worth([(0, 0)]), worth([(500, 1000)])) == (0, 1)
    assert worth([(10**6, 10**6)] + [(1, 1), (0, 1)] * 50) < 1000


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(*[st.integers(0, 3) | st.integers(0, 10**17)] * 2), min_size=1, max_size=9)
)
def test_the_worth_is_bounded_and_the_same_for_both_outcomes(pairs):
    trials = sum(map(sum, pairs))
    found = worth([(k, k + f) for k, f in pairs])
    assert min(trials, 1) <= found <= float(trials)
    assert found == pytest.approx(worth([(f, k + f) for k, f in pairs]))
