"""The mean, the variance, the predictive, and the other measures that have a simple formula."""

import math
from functools import lru_cache

import numpy as np
import scipy

from bbstream.bayes.arrays import Floats, chunks, total
from bbstream.bayes.posterior import Posterior


def mean(posterior: Posterior) -> Floats:
    means = posterior.alpha / (posterior.alpha + posterior.beta)
    return np.minimum(total(posterior.weight * means), 1.0)


def variance(posterior: Posterior) -> Floats:
    alpha, beta, weight = posterior.alpha, posterior.beta, posterior.weight
    # Rounding hides the differences between means near 1, so use the failure rates there. They have
    # the same variance.
    means = np.where(mean(posterior) < 0.5, alpha, beta) / (alpha + beta)
    between = (means - total(weight * means)) ** 2
    return total(weight * (_variances(alpha, beta) + between))


def se(posterior: Posterior) -> Floats:
    return np.sqrt(variance(posterior))


def ess(posterior: Posterior) -> Floats:
    """The effective sample size, mean (1 - mean) / variance - 1, in a form that can't cancel."""
    alpha, beta = posterior.alpha, posterior.beta
    shares = posterior.weight * _variances(alpha, beta) / variance(posterior)
    return total(shares * (alpha + beta))


def shrinkage(posterior: Posterior) -> Floats:
    _, alpha, beta = posterior.prior_columns
    shares = (alpha + beta) / (alpha + beta + posterior.trials)
    return np.minimum(total(posterior.weight * shares), 1.0)


def mle(posterior: Posterior) -> Floats:
    return posterior.successes / posterior.trials


def mle_se(posterior: Posterior) -> Floats:
    return np.sqrt(mle(posterior) * (posterior.failures / posterior.trials) / posterior.trials)


def components(posterior: Posterior) -> Floats:
    return np.array([posterior.weight, posterior.alpha, posterior.beta]).T


def _variances(alpha: Floats, beta: Floats) -> Floats:
    strength = alpha + beta
    return alpha * beta / (strength * strength * (strength + 1))


def predictive(posterior: Posterior, trials: int) -> Floats:
    chances = np.empty((len(posterior), trials + 1))
    for rows in chunks(len(posterior), len(posterior.components) * (trials + 1)):
        terms = _relative_chances(posterior.alpha[:, rows], posterior.beta[:, rows], trials)
        terms *= posterior.weight[:, rows] / total(terms)
        chances[rows] = total(terms.swapaxes(0, 1)).T
    return np.minimum(chances, 1.0, out=chances)


def plugin(posterior: Posterior, trials: int, at: str | float) -> Floats:
    rate, rest = _estimate(posterior, at)
    successes = np.arange(trials + 1)
    chances = np.empty((len(posterior), trials + 1))
    for rows in chunks(len(posterior), trials + 1):
        logs = scipy.special.xlogy(successes, rate[rows, None])
        logs += scipy.special.xlogy(trials - successes, rest[rows, None])
        chances[rows] = np.exp(logs + _log_choose(trials))
    return chances


def _estimate(posterior: Posterior, at: str | float) -> tuple[Floats, Floats]:
    """The rate that `plugin` takes as known, and 1 minus it."""
    if not isinstance(at, str):
        return np.full(len(posterior), at), np.full(len(posterior), 1 - at)
    if at == "map":
        return posterior.mode
    return posterior.successes / posterior.trials, posterior.failures / posterior.trials


def _relative_chances(alpha: Floats, beta: Floats, trials: int) -> Floats:
    """The chance of each number of successes y, up to a constant factor.

    Each follows from its neighbour by the ratio P(y + 1) / P(y). Ratios under 1 are multiplied from
    the left, and those over 1 divided from the right, so no term exceeds 1 and nothing overflows.
    """
    y = np.arange(trials, dtype=float)[:, None, None]
    ratios = (alpha + y) / (beta + y[::-1]) * ((trials - y) / (y + 1))
    terms = np.ones((trials + 1, *alpha.shape))
    np.cumprod(np.minimum(ratios, 1), axis=0, out=terms[1:])
    terms[-2::-1] /= np.cumprod(np.maximum(ratios[::-1], 1), axis=0)
    return terms


@lru_cache(maxsize=16)
def _log_choose(trials: int) -> Floats:
    return np.array([math.log(math.comb(trials, y)) for y in range(trials + 1)])
