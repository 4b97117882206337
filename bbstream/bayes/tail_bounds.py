"""Bounds on a Beta's tails, which are much quicker to compute than the tails themselves.

With whole shapes, a Beta's tail is a binomial's. That lies between two normal tails whose arguments
are one event apart (Zubkov and Serov, Theory of Probability and its Applications 57, 2013). Other
shapes are first rounded in the direction that makes the tail smaller.
"""

from collections.abc import Callable

import numpy as np
import scipy

from bbstream.bayes.arrays import Floats

Tails = Callable[[Floats, Floats, Floats], tuple[Floats, Floats]]  # `rate_tails` or `least_tails`

MARGIN = 1e-9  # a bound this close to a threshold settles nothing, as tails have rounding errors


def least_tails(alpha: Floats, beta: Floats, rate: Floats) -> tuple[Floats, Floats]:
    """Lower bounds on what `rate_tails` gives: the mass below the rate, and the mass above it."""
    return _least_above(beta, alpha, 1 - rate, rate), _least_above(alpha, beta, rate, 1 - rate)


def _least_above(alpha: Floats, beta: Floats, rate: Floats, rest: Floats) -> Floats:
    count, others = np.floor(alpha) - 1, np.ceil(beta)
    trials = count + others
    # Compute the excess from the rarer outcome, whose expected count loses least to rounding.
    excess = np.where(rate < 0.5, count - trials * rate, trials * rest - others)
    with np.errstate(all="ignore"):
        deviance = np.where(count > 0, count * np.log1p(excess / (trials * rate)), 0)
        deviance += others * np.log1p(-excess / (trials * rest))
        signed = np.copysign(deviance, excess) - 1e-14 * abs(excess)  # allows for rounding errors
        bound = scipy.special.ndtr(np.copysign(np.sqrt(2 * abs(signed)), signed))
    return np.where((count >= 0) & (bound > 0), bound, 0)
