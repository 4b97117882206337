import mpmath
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


def exact_log_evidence(rows, mean, strength):
    alpha, beta = mean * strength, (1 - mean) * strength
    return mpmath.fsum(
        mpmath.log(
            mpmath.binomial(s + f, s) * mpmath.beta(alpha + s, beta + f) / mpmath.beta(alpha, beta)
        )
        for s, f in rows
    )


@mpmath.workdps(30)
def test_a_spread_that_chance_could_give_is_still_fitted_and_bounded_below():
    rows = [(28, 72), (38, 62), (22, 78), (33, 67)]
    [found] = fit(groups_of(rows), 1)
    [beta] = found.prior.components

    def evidence(mean, log_strength):
        return exact_log_evidence(rows, mean, mpmath.exp(log_strength))

    def slope(*order):
        return lambda *point: mpmath.diff(evidence, point, order)

    mean, log_strength = mpmath.findroot([slope(1, 0), slope(0, 1)], (0.3, 4.5))
    strength = float(mpmath.exp(log_strength))
    assert [beta.alpha, beta.beta] == pytest.approx(
        [float(mean) * strength, float(1 - mean) * strength], rel=1e-4
    )
    least = mpmath.log(found.least_strength)
    best_there = evidence(mpmath.findroot(lambda m: slope(1, 0)(m, least), 0.3), least)
    drop = mpmath.erfinv(0.9) ** 2  # half of chi-squared's 90% point
    assert float(best_there + drop) == pytest.approx(found.log_evidence, abs=1e-3)


def test_a_maximum_past_the_size_of_the_data_is_held_to_it():
    [found] = fit(groups_of([(4_949, 5_051), (5_051, 4_949)]), 1)
    [beta] = found.prior.components
    assert (found.is_capped, beta.alpha + beta.beta) == (True, pytest.approx(20_000))


def test_small_keys_that_differ_make_a_maximum_that_large_ones_hide():
    rows = [(500, 500)] * 2 + [(6, 0), (0, 6)] * 8
    [found] = fit(groups_of(rows), 1)
    [beta] = found.prior.components
    assert beta.alpha + beta.beta < 1
    exact = exact_log_evidence(rows, mpmath.mpf(0.5), beta.alpha + beta.beta)
    assert found.log_evidence == pytest.approx(float(exact))


@pytest.mark.parametrize(
    ("rows", "components", "reason"),
    [
        ([], 1, "no events"),
        ([(5, 9)], 1, "a single key"),
        ([(5, 0), (9, 0)], 1, "every event is a success"),
        ([(1, 0), (0, 1), (3, 0)], 1, "no key has both"),
        ([(30, 70)] * 50, 1, "no spread"),
        ([(28, 72), (34, 66), (26, 74), (33, 67)], 1, "no spread"),
        ([(1, 9), (9, 1), (5, 5)], 2, "too few"),
        ([(10, 90)] * 20 + [(70, 30)] * 20, 3, "no better than 2"),
    ],
)
def test_data_that_determine_no_prior(rows, components, reason):
    with pytest.raises(BbstreamError, match=reason):
        fit(groups_of(rows), components)
