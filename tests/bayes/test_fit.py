import numpy as np
import pytest
from scipy import optimize, stats

from bbstream.bayes.fit import Groups, best_supported, fit
from bbstream.errors import BbstreamError


def groups_of(rows):
    pairs, copies = np.unique(np.array(rows, float).reshape(-1, 2), axis=0, return_counts=True)
    return Groups(*pairs.T, copies.astype(float))


def simulate(shapes, trials, seed=0):
    """One group for each pair of shapes."""
    random = np.random.default_rng(seed)
    sizes = random.integers(trials // 2, trials, len(shapes))
    successes = random.binomial(sizes, random.beta(*np.array(shapes).T))
    return groups_of(np.column_stack([successes, sizes - successes]))


@pytest.mark.parametrize(("shapes", "trials"), [((2, 14), 40), ((0.3, 0.4), 10), ((900, 3), 10**4)])
def test_one_beta_agrees_with_another_optimiser(shapes, trials):
    groups = simulate([shapes] * 200, trials)

    def loss(logs):
        sizes = groups.successes + groups.failures
        return -groups.copies @ stats.betabinom.logpmf(groups.successes, sizes, *np.exp(logs))

    other = optimize.minimize(loss, np.log(shapes), method="Nelder-Mead", tol=1e-7)
    [found] = fit(groups, 1)
    [beta] = found.prior.components
    assert [beta.alpha, beta.beta] == pytest.approx(np.exp(other.x), rel=1e-4)
    assert found.log_evidence == pytest.approx(-other.fun)


@pytest.mark.parametrize("shapes", [(3e6, 7e6), (4, 4e7)])
def test_billions_of_events_a_key(shapes):
    [beta] = fit(simulate([shapes] * 1000, 10**10), 1)[0].prior.components
    assert [beta.alpha, beta.beta] == pytest.approx(shapes, rel=0.15)


def test_a_mixture_is_recovered_in_order_of_its_means():
    groups = simulate([(90, 10)] * 300 + [(5, 45)] * 100 + [(50, 50)] * 600, 400)
    fits = fit(groups, 3)
    prior = fits[-1].prior
    assert prior.weights == pytest.approx([0.1, 0.6, 0.3], abs=0.01)
    shapes = np.array([(beta.alpha, beta.beta) for beta in prior.components])
    assert shapes == pytest.approx(np.array([(5, 45), (50, 50), (90, 10)]), rel=0.3)
    assert best_supported(fits, groups) == 3


def test_a_needless_component_is_not_supported():
    groups = simulate([(2, 14)] * 300, 60)
    assert best_supported(fit(groups, 2), groups) == 1


def test_a_component_with_no_spread_is_held_to_the_size_of_the_data():
    found = fit(groups_of([(10, 90)] * 20 + [(70, 30)] * 20), 2)[-1]
    assert found.is_capped
    assert [beta.alpha + beta.beta for beta in found.prior.components] == pytest.approx([4000] * 2)


@pytest.mark.parametrize(
    ("rows", "components", "reason"),
    [
        ([], 1, "no events"),
        ([(5, 9)], 1, "a single key"),
        ([(5, 0), (9, 0)], 1, "every event is a success"),
        ([(1, 0), (0, 1), (3, 0)], 1, "no key has both"),
        ([(30, 70)] * 50, 1, "no spread"),
        ([(28, 72), (36, 64), (24, 76), (33, 67)], 1, "no spread"),
        ([(1, 9), (9, 1), (5, 5)], 2, "too few"),
        ([(10, 90)] * 20 + [(70, 30)] * 20, 3, "no better than 2"),
    ],
)
def test_data_that_determine_no_prior(rows, components, reason):
    with pytest.raises(BbstreamError, match=reason):
        fit(groups_of(rows), components)
