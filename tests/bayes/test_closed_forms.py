import math

import numpy as np
import pytest
from hypothesis import given, settings

from bbstream.bayes import Posterior, density
from bbstream.errors import UsageError
from bbstream.spec.priors import BetaInterval, Prior
from tests.bayes.oracle import Exact, mp
from tests.bayes.support import (
    HARD_CASES,
    JEFFREYS,
    TWO_COINS,
    UNIFORM,
    check_closed_forms,
    close,
    counts,
    measure,
    posterior_of,
    prior_of,
    priors,
    value,
)


@pytest.mark.parametrize("case", HARD_CASES)
def test_moments_weights_evidence_and_predictive(case):
    check_closed_forms(*case)


@settings(max_examples=40)
@given(priors, counts, counts)
def test_the_same_for_any_prior_and_counts(prior, successes, failures):
    check_closed_forms(prior, successes, failures)


@pytest.mark.parametrize("strength", [1e-5, 1e3, 1e9, 1e15])
def test_the_longest_predictive_does_not_drift_with_the_priors_strength(strength):
    prior = [(1, strength / 2, strength / 2)]
    chances = value("predictive", prior, M=1000)
    assert chances[::50] == close([Exact(prior).predictive(1000, y) for y in range(0, 1001, 50)])


@pytest.mark.parametrize("prior", [UNIFORM, TWO_COINS])
def test_plugin_keeps_the_digits_of_an_estimate_near_one(prior):
    exact = Exact(prior, 1e12, 3)
    _, alpha, beta = max(exact.parts)
    for at, rest in (("mle", 3 / mp.mpf(1e12 + 3)), ("map", (beta - 1) / (alpha + beta - 2))):
        expected = [rest**2, 2 * rest * (1 - rest), (1 - rest) ** 2]
        assert value("plugin", prior, 1e12, 3, M=2, at=at) == close(expected)


def test_mle_and_its_error():
    assert value("mle", UNIFORM, 3, 1) == 0.75
    assert value("mle_se", UNIFORM, 1e12 - 1, 1) == close(1e-12)


@pytest.mark.parametrize("name", ["mle", "mle_se", "map", "plugin"])
def test_estimates_are_null_without_information(name):
    assert np.isnan(value(name, UNIFORM)).all()


@pytest.mark.parametrize(
    ("successes", "failures", "rate"),
    [(4, 1, 0.5), (6.2e11, 3.8e11, 0.62), (0, 5, 1e-13), (9, 0, 1 - 1e-13), (1e-15, 2, 1e-12)],
)
def test_log_likelihood(successes, failures, rate):
    expected = Exact(UNIFORM, successes, failures).log_likelihood(rate)
    assert value("log_likelihood", UNIFORM, successes, failures, rate=rate) == close(expected)


def test_log_likelihood_of_a_certain_rate():
    posterior = posterior_of(UNIFORM, [(0, 3), (3, 0), (0, 0)])
    assert measure("log_likelihood", posterior, rate=0).tolist() == [0, -math.inf, 0]
    assert measure("log_likelihood", posterior, rate=1).tolist() == [-math.inf, 0, 0]


@pytest.mark.parametrize(
    ("prior", "rival", "events"),
    [
        (TWO_COINS, UNIFORM, (20, 10)),
        (TWO_COINS, JEFFREYS, (6.2e11, 3.8e11)),
        ([(1, 5e11, 5e11)], [(1, 5e8, 5e8)], (510, 490)),
        ([(1, 2, 2)], [(1, 2 + 1e-9, 2)], (3e11, 7e11)),
    ],
)
def test_log_bayes_factor_however_near_zero(prior, rival, events):
    expected = Exact(prior, *events).log_evidence - Exact(rival, *events).log_evidence
    assert value("log_bayes_factor", prior, *events, against=prior_of(rival)) == close(expected)


@pytest.mark.parametrize("events", [(0, 0), (1, 0)])
def test_priors_that_predict_alike_have_a_log_bayes_factor_of_exactly_zero(events):
    assert value("log_bayes_factor", JEFFREYS, *events, against=prior_of(UNIFORM)) == 0


@pytest.mark.parametrize(
    "stated", [(0.01, 0.05, 0.9), (0.999, 0.9999, 0.95), (1e-9, 0.9, 0.5), (0.5, 0.50001, 0.99)]
)
def test_a_prior_stated_as_an_interval_has_that_interval(stated):
    posterior = Posterior(Prior((1.0,), (BetaInterval(*stated),)), np.zeros(1), np.zeros(1))
    assert measure("interval", posterior, level=stated[2])[0] == close(stated[:2])


def test_an_interval_that_no_usable_beta_has_is_refused():
    prior = Prior((1.0,), (BetaInterval(1e-40, 2e-40, 0.9),))
    with pytest.raises(UsageError, match="widen the interval"):
        measure("mean", Posterior(prior, np.zeros(1), np.zeros(1)))


def test_density():
    rows, rates = [(20, 10), (6.2e8, 3.8e8)], [[0.1, 0.7], [0.62, 0.62003]]
    expected = [
        [Exact(TWO_COINS, *row).density(rate) for rate in points]
        for row, points in zip(rows, rates, strict=True)
    ]
    assert density(posterior_of(TWO_COINS, rows), np.array(rates)) == close(expected)


def test_density_at_the_ends():
    ends = np.array([[0.0, 1.0]])
    assert density(posterior_of(UNIFORM, [(0, 4)]), ends) == close([[5, 0]])
    assert density(posterior_of(JEFFREYS, [(0, 4)]), ends).tolist() == [[math.inf, 0]]
