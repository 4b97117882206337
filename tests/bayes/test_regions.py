import pytest
from hypothesis import given, settings

from benchmarks.coverage import miss_rates
from tests.bayes.support import (
    HARD_CASES,
    JEFFREYS,
    TWO_COINS,
    UNIFORM,
    check_anytime,
    check_hdi,
    close,
    counts,
    priors,
    value,
)


@pytest.mark.parametrize("case", HARD_CASES)
def test_hdi_holds_its_level_above_one_height(case):
    check_hdi(*case, 0.95)


@settings(max_examples=15)
@given(priors, counts, counts)
def test_the_same_for_any_prior_and_counts(prior, successes, failures):
    check_hdi(prior, successes + 0.5, failures, 0.6)


@pytest.mark.parametrize(
    ("prior", "level", "intervals"),
    [
        ([(0.5, 10, 60), (0.5, 60, 12)], 0.9, 2),
        ([(0.9, 10, 60), (0.1, 60, 12)], 0.5, 1),
        ([(0.3, 20, 180), (0.4, 100, 100), (0.3, 180, 20)], 0.95, 3),
        ([(0.99, 4, 8), (0.01, 9e7, 1e7)], 0.8, 2),
        ([(0.2, 0.5, 0.5), (0.8, 50, 50)], 0.9, 3),
        (TWO_COINS, 0.5, 2),
    ],
)
def test_an_interval_for_each_peak_above_the_waterline(prior, level, intervals):
    assert len(value("hdi", prior, level=level)) == intervals
    check_hdi(prior, 0, 0, level)


def test_a_u_shape_keeps_both_ends():
    low, high = value("interval", JEFFREYS, level=0.1)
    assert value("hdi", JEFFREYS, level=0.9) == close([[0, low], [high, 1]])


@pytest.mark.parametrize("prior", [UNIFORM, [(0.5, 1, 2), (0.5, 2, 1)]])
def test_a_flat_density_gets_the_central_interval(prior):
    assert value("hdi", prior, level=0.9) == close([[0.05, 0.95]])


def test_a_peak_on_a_uniform_floor():
    assert value("hdi", [(0.5, 1, 1), (0.5, 200, 200)]) == close([[0.05, 0.95]])


@pytest.mark.parametrize("case", HARD_CASES)
def test_anytime_ends_where_the_likelihood_ratio_crosses(case):
    check_anytime(*case)


def test_anytime_excludes_nothing_before_any_event():
    assert value("anytime", TWO_COINS) == [0, 1]


def test_only_anytime_survives_constant_watching():
    misses = miss_rates(streams=500, events=120)
    assert misses["interval"][1] > 0.25
    assert 0 < misses["anytime"][1] < 0.05
