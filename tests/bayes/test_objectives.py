"""Burn rates, budgets and change points against mpmath."""

from itertools import accumulate

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bbstream.bayes import Posterior, evaluate_change
from tests.bayes.oracle import Exact, mp
from tests.bayes.support import JEFFREYS, TWO_COINS, UNIFORM, close, measure, prior_of


def value(name, prior, successes, failures, objective, **given):
    counts = np.array([[successes], [failures]], float)
    return measure(name, Posterior(prior_of(prior), *counts, objective=float(objective)), **given)[
        0
    ]


@pytest.mark.parametrize("prior", [JEFFREYS, TWO_COINS, [(1, 9.99, 0.01)]])
@pytest.mark.parametrize(
    ("objective", "successes", "failures"),
    [
        ("0.999", 20, 0),
        ("0.999", 240, 4),
        ("0.9", 5, 5),
        ("0.999", 999 * 10**9 - 30_000, 10**9 + 30_000),
        ("0.999999999", 10**12, 1030),
    ],
)
def test_burn_and_budget(prior, objective, successes, failures):
    exact, budget = Exact(prior, successes, failures), 1 - mp.mpf(objective)
    case = (prior, successes, failures, objective)
    assert value("burn", *case) == close((1 - exact.mean) / budget)
    assert value("budget_left", *case) == close(1 - failures / ((successes + failures) * budget))
    for multiple in ("0.9", "1", "6"):
        bound = 1 - mp.mpf(multiple) * budget
        for side, wanted in ((">", exact.below), ("<", exact.above)):
            found = value("P(burn)", *case, side=side, threshold=float(multiple))
            assert found == close(wanted(bound), rel=1e-7)
    below = value("p", *case, side="<", threshold="objective")
    assert below == close(exact.below(1 - budget), rel=1e-7)


def test_the_edges():
    assert value("P(burn)", UNIFORM, 0, 50, 0.9, side=">", threshold=10.0) == 0
    assert value("P(burn)", UNIFORM, 0, 50, 0.9, side="<", threshold=14.4) == 1
    assert value("P(burn)", UNIFORM, 50, 0, 0.9, side=">", threshold=0.0) == 1
    assert value("budget_left", UNIFORM, 999, 1, 0.999) == 0
    assert np.isnan(value("budget_left", UNIFORM, 0, 0, 0.999))


def check_change(prior, steps):
    sums = list(accumulate(map(np.array, steps)))
    sides = [(Exact(prior, *map(int, s)), Exact(prior, *map(int, sums[-1] - s))) for s in sums[:-1]]
    whole = Exact(prior, *map(int, sums[-1])).log_sequence
    factors = [mp.exp(left.log_sequence + right.log_sequence - whole) for left, right in sides]
    best = next(place for place, each in enumerate(factors) if each >= max(factors) * (1 - 1e-13))
    average = mp.fsum(factors) / len(factors)
    table = np.array([(10 * place, *counts) for place, counts in enumerate(steps)])
    posterior = Posterior(prior_of(prior), np.zeros(3), np.zeros(3))
    lone, found, again = evaluate_change(posterior, [table[:1], table, table])
    expected = [average / (1 + average), 10 * (best + 1), *(side.mean for side in sides[best])]
    assert found == close(expected, rel=1e-7)
    assert (again == found).all()
    assert np.isnan(lone).all()


@given(
    st.sampled_from([UNIFORM, JEFFREYS, TWO_COINS]),
    st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40)).filter(any), min_size=2, max_size=6),
)
def test_change(prior, steps):
    check_change(prior, steps)


@pytest.mark.parametrize(
    "steps",
    [
        [(3 * 10**11, 10**11), (3 * 10**11 + 10**6, 10**11 - 10**6), (15 * 10**10, 5 * 10**10)],
        [(10**12, 0), (10**11, 3)],
        [(5, 5), (9, 1), (5, 5)],  # two cuts are equal
    ],
)
def test_change_keeps_its_digits(steps):
    check_change(TWO_COINS, steps)
