import mpmath
import numpy as np
import pytest
from scipy import stats

import bbstream

COINS = "mix 0.5 Beta(20, 20) + 0.5 Beta(30, 10)"
SHAPES = [(20, 20), (30, 10)]


def evidence():
    return sum(mpmath.beta(a + 20, b + 10) / mpmath.beta(a, b) for a, b in SHAPES)


def exact_pdf(rate):
    """Twenty heads in thirty, straight from Bayes' rule."""
    joint = sum(rate ** (a + 19) * (1 - rate) ** (b + 9) / mpmath.beta(a, b) for a, b in SHAPES)
    return joint / evidence()


@pytest.mark.parametrize("rate", [0.05, 0.5, 0.72, 0.85])
@mpmath.workdps(30)
def test_a_mixture_agrees_with_mpmath(rate):
    posterior = bbstream.Posterior(COINS, 20, 10)
    joint = sum(mpmath.betainc(a + 20, b + 10, 0, rate) / mpmath.beta(a, b) for a, b in SHAPES)
    below = float(joint / evidence())
    assert posterior.pdf(rate) == pytest.approx(float(exact_pdf(mpmath.mpf(rate))), rel=1e-9, abs=0)
    assert posterior.cdf(rate) == pytest.approx(below, rel=1e-9, abs=0)
    assert posterior.ppf(below) == pytest.approx(rate, rel=1e-9)


@pytest.mark.parametrize("method", ["pdf", "cdf", "ppf"])
@pytest.mark.parametrize("shapes", [(1, 3), (0.5, 0.5), (4, 2)])
@pytest.mark.parametrize("points", [0.3, [], [[-1, 0, 0.25], [1, 2, np.nan]]])
def test_shapes_and_edges_are_as_in_scipy(method, shapes, points):
    ours = getattr(bbstream.Posterior(f"Beta{shapes}"), method)(points)
    np.testing.assert_allclose(ours, getattr(stats.beta(*shapes), method)(points), strict=True)


def test_draws_follow_the_posterior_and_their_seed():
    posterior = bbstream.Posterior(COINS, 20, 10)
    draws = posterior.rvs(20_000, random_state=7)
    assert stats.kstest(draws, posterior.cdf).statistic < 0.012
    assert draws.tolist() == posterior.rvs(20_000, 7).tolist() != posterior.rvs(20_000, 8).tolist()
    assert (posterior.rvs((2, 3)).shape, type(posterior.rvs())) == ((2, 3), float)


def test_a_key_gets_its_own_prior():
    spec = bbstream.parse('by k; prior uniform; prior Beta(2, 1) for k == "7"; report mean')
    assert bbstream.Posterior(spec, key={"k": "7"}).cdf(0.5) == pytest.approx(0.25)
    assert bbstream.Posterior(spec, key={"k": "8"}).cdf(0.5) == pytest.approx(0.5)
    with pytest.raises(bbstream.BbstreamError, match="key fields"):
        bbstream.Posterior(spec)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("uniform", -1, 0), "0 or more"),
        (("uniform", 1, np.nan), "0 or more"),
        (("unifrom",), "uniform"),
        (("",), "prior:1"),
        (("uniform for k == 1",), "leave out `for`"),
        (("uniform; report mean",), "prior:1"),
    ],
)
def test_bad_arguments_are_explained(arguments, words):
    with pytest.raises(bbstream.BbstreamError, match=words):
        bbstream.Posterior(*arguments)
