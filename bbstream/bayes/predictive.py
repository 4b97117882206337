"""The chance of each number of successes in the next events."""

import math
from functools import lru_cache

import numpy as np
from scipy import special

from bbstream.bayes.arrays import Floats, chunks, total
from bbstream.bayes.posterior import Posterior


def predictive(posterior: Posterior, trials: int) -> Floats:
    """C(M, y) alpha^(y) beta^(M - y) / (alpha + beta)^(M), in rising powers."""
    chances = np.empty((len(posterior), trials + 1))
    for rows in chunks(len(posterior), len(posterior.components) * (trials + 1)):
        alpha, beta = posterior.alpha[:, rows], posterior.beta[:, rows]
        # A common divisor keeps the logarithms small, and normalising takes it out again.
        scale = alpha + beta + trials
        logs = _log_rising(alpha, scale, trials) + _log_rising(beta, scale, trials)[::-1]
        logs += _log_choose(trials)[:, None, None]
        terms = np.exp(logs - logs.max(axis=0))
        terms *= posterior.weight[:, rows] / total(terms)
        chances[rows] = total(terms.swapaxes(0, 1)).T
    return np.minimum(chances, 1.0, out=chances)


def plugin(posterior: Posterior, trials: int, at: str) -> Floats:
    rate, rest = posterior.mode if at == "map" else np.array(posterior.counts) / posterior.trials
    successes = np.arange(trials + 1)
    chances = np.empty((len(posterior), trials + 1))
    for rows in chunks(len(posterior), trials + 1):
        logs = special.xlogy(successes, rate[rows, None])
        logs += special.xlogy(trials - successes, rest[rows, None])
        chances[rows] = np.exp(logs + _log_choose(trials))
    return chances


def _log_rising(shape: Floats, scale: Floats, trials: int) -> Floats:
    """log Π (shape + j) / scale over j < y, for y from 0 to `trials`."""
    logs = np.zeros((trials + 1, *shape.shape))
    np.cumsum(np.log((shape + np.arange(trials)[:, None, None]) / scale), axis=0, out=logs[1:])
    return logs


@lru_cache(maxsize=16)
def _log_choose(trials: int) -> Floats:
    return np.array([math.log(math.comb(trials, y)) for y in range(trials + 1)])
