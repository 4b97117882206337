"""The chance that the rate is past a threshold, and the threshold that has a given chance."""

import numpy as np
import scipy

from bbstream.bayes.arrays import Floats, Ints, chunks, total
from bbstream.bayes.mixture import Mixture, beta_tails, rate_tails
from bbstream.bayes.objectives import burn_probability
from bbstream.bayes.posterior import Posterior
from bbstream.bayes.roots import solve
from bbstream.bayes.tail_bounds import Tails
from bbstream.spec.measures import OBJECTIVE

# Beyond these log odds a rate rounds to 0 or 1.
_REPRESENTABLE = (-750.0, 750.0)


def tail_probability(
    posterior: Posterior, side: str, threshold: float | str, tails: Tails = rate_tails
) -> Floats:
    if threshold == OBJECTIVE:
        return burn_probability(posterior, ">" if side == "<" else "<", 1, tails)
    below, above = tails(posterior.alpha, posterior.beta, np.array(float(threshold)))
    weight = posterior.weight
    return total(weight * (below if side == "<" else above)) / total(weight)


def median(posterior: Posterior) -> Floats:
    return quantile(posterior, 0.5)


def quantile(posterior: Posterior, p: float) -> Floats:
    if p > 0.5:
        return scipy.special.expit(-log_odds_quantile(posterior.mixture.mirrored, 1 - p))
    return scipy.special.expit(log_odds_quantile(posterior.mixture, p))


def interval(posterior: Posterior, level: float) -> Floats:
    """Find both ends of the interval in one search, which for a few reports halves the cost."""
    both = posterior.mixture.followed_by(posterior.mixture.mirrored)
    lower, mirrored = log_odds_quantile(both, (1 - level) / 2).reshape(2, -1)
    return scipy.special.expit(np.stack((lower, -mirrored), axis=1))


def log_odds_quantile(mixture: Mixture, p: float) -> Floats:
    components, count = mixture.alpha.shape
    return np.concatenate([_invert(mixture[rows], p) for rows in chunks(count, 4 * components)])


def _invert(mixture: Mixture, p: float) -> Floats:
    def residual(t: Floats, rows: Ints) -> tuple[Floats, Floats]:
        # Solve (mass below t) - p = 0. That subtraction would round to 0 far out in a tail, or all
        # along the gap between two peaks. So sum its positive terms (`surplus`) and its negative
        # terms (`deficit`) separately, from small tails, and return the log of their ratio.
        part = mixture if len(rows) == mixture.alpha.shape[1] else mixture[rows]
        below, above = beta_tails(part.alpha, part.beta, t)
        weight, densities, passed = part.weight, part.densities(t), below > above
        balance = total(weight * passed) - p
        surplus = np.maximum(balance, 0) + total(weight * below * ~passed)
        deficit = np.maximum(-balance, 0) + total(weight * above * passed)
        slope = total(densities / np.where(passed, deficit, surplus))
        return np.log(surplus / deficit), slope

    start = total(mixture.weight * _guesses(mixture, p))
    return solve(residual, _REPRESENTABLE, start, 1e-7 * mixture.width.min(axis=0))


def _guesses(mixture: Mixture, p: float) -> Floats:
    """Approximate each component's quantile, by formula 26.5.22 of Abramowitz and Stegun.

    For all but small shapes, one step of Newton's method then gives ten digits.
    """
    z = float(scipy.special.ndtri(p))
    first, second = 1 / np.maximum(2 * np.array([mixture.alpha, mixture.beta]) - 1, 1)
    h, bend = 2 / (first + second), (z * z - 3) / 6
    skew = (second - first) * (bend + 5 / 6 - 2 / 3 / h)
    guesses: Floats = mixture.centre + 2 * (z * np.sqrt(h + bend) / h + skew)
    return guesses
