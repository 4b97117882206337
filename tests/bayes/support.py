"""Short ways to call the evaluator, and the checks that tests share."""

import numpy as np
import pytest
from hypothesis import strategies as st

from bbstream.bayes import Arms, Posterior, evaluate
from bbstream.spec.measures import MEASURES, Measure
from bbstream.spec.priors import Beta, Prior
from tests.bayes.oracle import Exact, mp

UNIFORM = [(1, 1, 1)]
JEFFREYS = [(1, 0.5, 0.5)]
TWO_COINS = [(0.5, 20, 20), (0.5, 30, 10)]

# A prior and counts from each corner where a formula could lose its digits.
HARD_CASES = [
    (TWO_COINS, 0, 0),
    (TWO_COINS, 20, 10),
    (TWO_COINS, 620_000, 380_000),
    (TWO_COINS, 6.2e8, 3.8e8),
    (TWO_COINS, 6.2e11, 3.8e11),
    (TWO_COINS, 1e12, 0),
    (TWO_COINS, 2.75, 1e-14),
    ([(0.9, 1, 999), (0.1, 2, 50)], 17, 1e10),
    ([(0.9, 999, 1), (0.1, 50, 2)], 1e12, 3),
    (UNIFORM, 999, 999_999_999),
    (UNIFORM, 38, 2e9),
    (JEFFREYS, 0, 40),
    (JEFFREYS, 1e12, 0),
    ([(1, 5e11, 5e11)], 500, 500),
    ([(1, 1e15, 1)], 7, 0),
    ([(1, 1e-6, 1e15)], 1e-9, 3),
    ([(1, 1e-6, 1e-6)], 0, 1),
    ([(0.3, 0.01, 0.2), (0.7, 1e6, 3e6)], 3, 8),
    ([(0.5, 4e11, 6e11), (0.5, 6e11, 4e11)], 5e11 + 1, 5e11 - 1),
]

shapes = st.sampled_from([0.5, 1.0, 2.0]) | st.floats(-3, 9).map(lambda power: 10**power)
counts = st.integers(0, 30).map(float) | st.floats(-3, 10).map(lambda power: 10**power)
priors = st.lists(st.tuples(st.floats(0.01, 1), shapes, shapes), min_size=1, max_size=3).map(
    lambda parts: [(w / sum(part[0] for part in parts), a, b) for w, a, b in parts]
)


def prior_of(components):
    return Prior(tuple(w for w, _, _ in components), tuple(Beta(a, b) for _, a, b in components))


def posterior_of(prior, rows, group=None, baselines=(0,)):
    """By default the rows are one group, and the first is its baseline."""
    successes, failures = np.array(rows, float).reshape(-1, 2).T
    group = np.zeros(len(rows), int) if group is None else np.array(group, int)
    arms = Arms(group, np.isin(np.arange(len(rows)), baselines))
    return Posterior(prior_of(prior), successes, failures, arms, objective=0.9)


def measure(name, posterior, **given):
    arguments = [(p.name, given.get(p.name, p.default)) for p in MEASURES[name].parameters]
    return evaluate(Measure(name, tuple(arguments)), posterior)


def value(name, prior, successes=0, failures=0, **given):
    return measure(name, posterior_of(prior, [(successes, failures)]), **given)[0].tolist()


def close(expected, rel=1e-9):
    return pytest.approx(np.array(expected, float), rel=rel, abs=1e-300)


def neighbours(rate, rel):
    """The rates on either side that are as far off as `rate` may be. Near 1, 1 - rate counts."""
    slack = max(rel * min(rate, 1 - rate), 3e-16 * rate, 1e-300)
    return mp.mpf(rate) - slack, mp.mpf(rate) + slack


def check_closed_forms(prior, successes, failures):
    exact = Exact(prior, successes, failures)
    trials = exact.successes + exact.failures
    shares = [(a + b) / (a + b + trials) for _, a, b in exact.prior]
    expected = {
        "mean": exact.mean,
        "variance": exact.variance,
        "se": mp.sqrt(exact.variance),
        "ess": exact.mean * (1 - exact.mean) / exact.variance - 1,
        "shrinkage": mp.fdot([w for w, _, _ in exact.parts], shares),
        "posterior": exact.parts,
        "evidence": mp.exp(exact.log_evidence),
        "log_evidence": mp.chop(exact.log_evidence, 1e-40),
        "log_evidence_sequence": mp.chop(exact.log_sequence, 1e-40),
    }
    for name, wanted in expected.items():
        assert value(name, prior, successes, failures) == close(wanted), name
    chances = [exact.predictive(10, y) for y in range(11)]
    assert value("predictive", prior, successes, failures, M=10) == close(chances)


def check_quantiles(prior, successes, failures):
    exact = Exact(prior, successes, failures)
    for p in (1e-12, 0.025, 0.5, 0.999):
        low, high = neighbours(value("quantile", prior, successes, failures, p=p), 1e-9)
        assert exact.below(low) <= p <= exact.below(high), p


def check_tails(prior, successes, failures):
    exact = Exact(prior, successes, failures)
    for threshold in map(float, exact.landmarks((-30, -3, 0.1, 3, 30))):
        for side, wanted in (("<", exact.below), (">", exact.above)):
            found = value("p", prior, successes, failures, side=side, threshold=threshold)
            assert found == pytest.approx(float(wanted(threshold)), rel=1e-7, abs=1e-280)


def check_mode(prior, successes, failures):
    exact, mode = Exact(prior, successes, failures), value("map", prior, successes, failures)
    poles = [end for end in (0, 1) if any(part[1 + end] < 1 for part in exact.parts)]
    if len(poles) == 2 or all(part[1:] == (1, 1) for part in exact.parts):
        assert np.isnan(mode)
    elif poles:
        assert mode == poles[0]
    else:
        low, high = neighbours(mode, 1e-9)
        assert low <= 0 or exact.slope(low) >= 0
        assert high >= 1 or exact.slope(high) <= 0
        rivals = [x for x in exact.landmarks(np.linspace(-3, 3, 31)) if not low < x < high]
        inside = min(max(mp.mpf(mode), mp.mpf(1e-60)), 1 - mp.mpf(1e-60))
        assert mode == 1 or exact.density(inside) * (1 + 1e-9) >= max(map(exact.density, rivals))


def check_hdi(prior, successes, failures, level):
    exact = Exact(prior, successes, failures)
    region = value("hdi", prior, successes, failures, level=level)
    ends = [[neighbours(end, 1e-7) for end in interval] for interval in region]
    least = mp.fsum(exact.below(high[0]) - exact.below(low[1]) for low, high in ends)
    most = mp.fsum(exact.below(high[1]) - exact.below(low[0]) for low, high in ends)
    assert least <= level <= most
    shores = [end for interval in ends for end in interval if end[0] > 0 and end[1] < 1]
    if shores:
        heights = [sorted(map(exact.density, shore)) for shore in shores]
        floor, ceiling = max(low for low, _ in heights), min(high for _, high in heights)
        assert floor <= ceiling * (1 + 1e-12)
        for x in exact.landmarks(np.linspace(-4, 4, 17)):
            if any(low[1] < x < high[0] for low, high in ends):
                assert exact.density(x) >= floor * (1 - 1e-12)
            elif not any(low[0] <= x <= high[1] for low, high in ends):
                assert exact.density(x) <= ceiling * (1 + 1e-12)


def check_anytime(prior, successes, failures):
    exact = Exact(prior, successes, failures)

    def is_kept(rate):
        return 0 < rate < 1 and exact.log_likelihood(rate) - exact.log_evidence > mp.log(0.05)

    low, high = (neighbours(end, 1e-9) for end in value("anytime", prior, successes, failures))
    assert not is_kept(low[0]) and not is_kept(high[1])
    assert low[1] >= high[0] or (is_kept(low[1]) and is_kept(high[0]))
