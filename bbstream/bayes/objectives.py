"""Measures against an objective. They use the failure rate itself, as 1 - rate would lose digits.

The burn rate is from Beyer et al., "The Site Reliability Workbook" (2018), chapter 5.
"""

from fractions import Fraction

import numpy as np

from bbstream.bayes.arrays import Floats, total
from bbstream.bayes.mixture import rate_tails
from bbstream.bayes.posterior import Posterior
from bbstream.bayes.saddle import cross_difference
from bbstream.bayes.tail_bounds import Tails
from bbstream.spec.priors import error_budget


def burn(posterior: Posterior) -> Floats:
    failure_rates = posterior.beta / (posterior.alpha + posterior.beta)
    return total(posterior.weight * failure_rates) / float(_budget(posterior))


def burn_probability(
    posterior: Posterior, side: str, threshold: float, tails: Tails = rate_tails
) -> Floats:
    failure_rate = min(Fraction(repr(threshold)) * _budget(posterior), Fraction(1))
    if failure_rate < 0.5:
        below, above = tails(posterior.beta, posterior.alpha, np.array(float(failure_rate)))
    else:
        above, below = tails(posterior.alpha, posterior.beta, np.array(float(1 - failure_rate)))
    weight = posterior.weight
    return total(weight * (below if side == "<" else above)) / total(weight)


def budget_left(posterior: Posterior) -> Floats:
    """The share of the error budget that is unspent. The budget is used as a ratio of whole
    numbers, so that spending all of it gives exactly 0."""
    budget = _budget(posterior)
    allowed, out_of = (np.array(float(each)) for each in budget.as_integer_ratio())
    unspent = cross_difference(posterior.trials, allowed, posterior.failures, out_of)
    share: Floats = unspent / (posterior.trials * allowed)
    return share


def _budget(posterior: Posterior) -> Fraction:
    assert posterior.objective is not None
    return error_budget(posterior.objective)
