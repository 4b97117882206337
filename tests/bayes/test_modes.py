import math

import pytest
from hypothesis import given, settings

from tests.bayes.oracle import Exact
from tests.bayes.support import HARD_CASES, UNIFORM, check_mode, close, counts, priors, value


@pytest.mark.parametrize("case", HARD_CASES)
def test_the_mode_is_the_highest_peak(case):
    check_mode(*case)


@settings(max_examples=30)
@given(priors, counts, counts)
def test_the_same_for_any_prior_and_counts(prior, successes, failures):
    check_mode(prior, successes, failures)


@pytest.mark.parametrize(
    ("prior", "mode"),
    [
        ([(1, 0.5, 3)], 0),
        ([(1, 3, 0.5)], 1),
        ([(1, 1, 3)], 0),
        ([(1, 3, 1)], 1),
        ([(1, 0.5, 1)], 0),
        ([(0.999, 50, 50), (0.001, 0.9, 5)], 0),
        ([(0.5, 1, 30), (0.5, 20, 20)], 0),
        ([(0.4, 1, 2), (0.6, 2, 1)], 1),
        ([(0.5, 1, 5), (0.5, 5, 1)], 0),
    ],
)
def test_modes_at_an_end(prior, mode):
    assert value("map", prior) == mode


@pytest.mark.parametrize(
    "prior",
    [
        [(1, 1, 1)],
        [(1, 0.5, 0.5)],
        [(0.5, 0.5, 3), (0.5, 3, 0.5)],
        [(0.5, 1, 1), (0.5, 1, 1)],
        [(0.5, 1, 2), (0.5, 2, 1)],
        [(1 / 3, 1, 3), (1 / 3, 2, 2), (1 / 3, 3, 1)],
    ],
)
def test_no_mode_when_flat_or_unbounded_at_both_ends(prior):
    assert math.isnan(value("map", prior))


def test_a_light_narrow_peak_beats_a_heavy_wide_one():
    assert value("map", [(0.999, 4, 8), (0.001, 7e9, 3e9)]) == close(0.7, rel=1e-8)


def test_a_peak_between_the_components_modes():
    assert value("map", [(0.5, 10, 12), (0.5, 12, 10)]) == close(0.5)


@pytest.mark.parametrize("shapes", [(10, 30), (2e9, 8e9), (10, 15.03)])
def test_the_lowest_of_tied_peaks_even_where_they_nearly_merge(shapes):
    prior = [(0.5, *shapes[::-1]), (0.5, *shapes)]
    exact, mode = Exact(prior), value("map", prior)
    assert mode < 0.499
    assert exact.slope(mode * (1 - 1e-9)) > 0 > exact.slope(mode * (1 + 1e-9))


def test_a_faded_count_still_moves_the_mode():
    assert value("map", UNIFORM, 1e-20, 4) == close(2.5e-21)
