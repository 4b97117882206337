"""The chance that an experiment will end in a verdict.

It is the predictive probability of Lee and Liu, "A predictive probability design for phase II
cancer clinical trials" (Clinical Trials 5, 2008), with no sum over the outcomes still to come.
"""

import numpy as np

from bbstream.bayes.arrays import Floats, chunks
from bbstream.bayes.compare import p_beats
from bbstream.bayes.mixture import Mixture
from bbstream.bayes.posterior import Posterior
from bbstream.bayes.quantiles import tail_probability
from bbstream.bayes.saddle import beta_peak

_TIE = 1e-13  # a probability must beat `level` by this share, so rounding can't break a tie


def forecast(posterior: Posterior, trials: int, bound: tuple[str, float], level: float) -> Floats:
    """The chance that P(the rate is past `bound`) will exceed `level` at `trials` total trials.

    Think of each trial as a uniform draw, which succeeds if it is under the rate. At least k of m
    succeed if the kth smallest draw does, and that draw is Beta(k, m - k + 1). So this is a
    comparison of two Betas, whose cost doesn't grow with m.
    """
    is_above = bound[0] == "above"
    left = np.ceil(np.maximum(trials - posterior.trials, 0))
    needed = _fewest_needed(posterior, left, is_above, bound[1], level)
    chances: Floats = (needed == 0).astype(float)
    undecided = np.flatnonzero((needed > 0) & (needed <= left))
    mixture = posterior.mixture if is_above else posterior.mixture.mirrored
    for chunk in chunks(len(undecided), 32 * len(mixture.alpha)):
        rows = undecided[chunk]
        alpha, beta = needed[None, rows], (left - needed + 1)[None, rows]
        draw = Mixture(np.zeros(alpha.shape), alpha, beta, beta_peak(alpha, beta))
        chances[rows] = p_beats(mixture[rows], draw, 0)
    return chances


def _fewest_needed(
    posterior: Posterior, left: Floats, is_above: bool, threshold: float, level: float
) -> Floats:
    """How many of the `left` trials must succeed (fail, if not `is_above`) to reach the `level`.

    It is `left` + 1 if no number is enough. Under any prior, each such trial makes the verdict
    surer, so a binary search finds the number.
    """
    too_few, enough = np.full(len(left), -1.0), left + 1
    while len(rows := np.flatnonzero(enough - too_few > 1)):
        middle = (too_few[rows] + enough[rows]) // 2
        wins = middle if is_above else left[rows] - middle
        final = posterior.given(
            posterior.successes[rows] + wins, posterior.failures[rows] + (left[rows] - wins)
        )
        chance = tail_probability(final, ">" if is_above else "<", threshold)
        is_sure = chance > level + _TIE * min(level, 1 - level)
        enough[rows[is_sure]], too_few[rows[~is_sure]] = middle[is_sure], middle[~is_sure]
    return enough
