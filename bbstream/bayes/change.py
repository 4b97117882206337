"""Whether a rate changed once within a run of steps, and where.

The Bayes factor for one change at an unknown step is from Smith, "A Bayesian approach to inference
about a change-point in a sequence of random variables" (Biometrika 62, 1975).
"""

from collections.abc import Sequence

import numpy as np
import scipy
from numpy.typing import NDArray

from bbstream.bayes.arrays import Floats
from bbstream.bayes.closed_forms import mean
from bbstream.bayes.evidence import regret
from bbstream.bayes.posterior import Posterior
from bbstream.bayes.saddle import binomial_deviance, cross_difference

_TIE = 1e-11  # change points whose log Bayes factors differ by less are tied: the earliest wins


def change(posterior: Posterior, steps: Sequence[NDArray[np.int64]]) -> Floats:
    """For each row: P(a change), its likeliest first step, and the mean rates before and after.

    `steps` has a table for each row, with the number, successes and failures of each step that is
    not empty.
    """
    values = np.full((len(steps), 4), np.nan)
    rows = [row for row, table in enumerate(steps) if len(table) > 1]
    if not rows:
        return values
    sums = [steps[row][:, 1:].cumsum(axis=0) for row in rows]
    sizes = [len(each) - 1 for each in sums]
    starts, owner = np.cumsum([0, *sizes[:-1]]), np.repeat(np.arange(len(rows)), sizes)
    before, totals = np.concatenate([each[:-1] for each in sums]), np.array([s[-1] for s in sums])
    left, right, whole = (
        posterior.given(*counts.T.astype(float))
        for counts in (before, totals[owner] - before, totals)
    )
    log_factors = regret(whole)[owner] - regret(left) - regret(right) + _contrast(left, right)
    largest = np.maximum.reduceat(log_factors, starts)
    average = np.add.reduceat(np.exp(log_factors - largest[owner]), starts) / sizes
    tied = np.flatnonzero(log_factors >= (largest - _TIE * (1 + abs(largest)))[owner])
    best = tied[np.searchsorted(tied, starts)]
    at = np.concatenate([steps[row][1:, 0] for row in rows])[best]
    means = (mean(side.given(side.successes[best], side.failures[best])) for side in (left, right))
    values[rows] = np.column_stack([scipy.special.expit(largest + np.log(average)), at, *means])
    return values


def _contrast(left: Posterior, right: Posterior) -> Floats:
    """The log likelihood gained by giving `left` and `right` a rate each, not one shared rate.

    It is summed from deviances, because subtracting the log likelihoods would cancel at large
    counts.
    """
    trials = left.trials + right.trials
    rate = (left.successes + right.successes) / trials
    rest = (left.failures + right.failures) / trials
    excess = cross_difference(left.successes, right.failures, left.failures, right.successes)
    own = binomial_deviance(*left.counts, rate, rest, excess / trials)
    return own + binomial_deviance(*right.counts, rate, rest, -excess / trials)
