"""Summaries of a posterior that SciPy's interface has, and that no report needs."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import scipy

from bbstream.bayes import Posterior
from bbstream.bayes.arrays import Floats, log_total
from bbstream.bayes.mixture import Mixture

_QUADRATURE_POINTS = 24


def central_moments(posterior: Posterior) -> tuple[Floats, Floats]:
    """A mixture's third and fourth central moments, from its components' moments and means."""
    alpha, beta, weight = posterior.alpha, posterior.beta, posterior.weight
    strength = alpha + beta
    rate, rest, lean = alpha / strength, beta / strength, (beta - alpha) / strength
    second = rate * rest / (strength + 1)
    third = 2 * lean * second / (strength + 2)
    fourth = 3 * (lean * third + rate * rest * second) / (strength + 3)
    # If the mean is over 0.5, work with mean - 1, as subtracting means near 1 loses precision.
    means = np.where((weight * rate).sum(axis=0) < 0.5, rate, -rest)
    gap = means - (weight * means).sum(axis=0)
    return (
        (weight * (third + 3 * gap * second + gap**3)).sum(axis=0),
        (weight * (fourth + 4 * gap * third + 6 * gap**2 * second + gap**4)).sum(axis=0),
    )


def entropy(mixture: Mixture) -> Floats:
    """Integrates by Gauss-Legendre, because a mixture's entropy has no closed form."""
    total = np.zeros(mixture.alpha.shape[1])
    nodes, weights = np.polynomial.legendre.leggauss(_QUADRATURE_POINTS)
    for low, high in pairwise(_breakpoints(mixture)):
        for node, weight in zip(nodes, weights, strict=True):
            t = (low + high) / 2 + node * (high - low) / 2
            mass = mixture.densities(t).sum(axis=0) * weight * (high - low) / 2
            total -= mass * log_total(mixture.log_rate_densities(t))
    return total


def integral(mixture: Mixture, func: Callable[[float], float], low: float, high: float) -> float:
    """Integrates `func` of the rate against one posterior, between two log odds."""

    def integrand(t: float) -> float:
        # The rate stays off 0 and 1, at which a function such as log has no value.
        rate = float(scipy.special.expit(t).clip(np.finfo(float).tiny, np.nextafter(1, 0)))
        return float(func(rate) * mixture.densities(np.array([t])).sum())

    ends = [end for end in (low, high) if np.isfinite(end)]
    points = _breakpoints(mixture)[:, 0]
    points = np.unique(np.append(points, ends).clip(low, high))
    if len(points) < 2:
        return 0.0
    whole = scipy.integrate.quad(
        integrand,
        points[0],
        points[-1],
        points=points[1:-1],
        epsabs=1e-15,
        epsrel=1e-10,
        limit=1000,
    )
    return float(whole[0])


def _breakpoints(mixture: Mixture) -> Floats:
    """Log odds that cut each posterior into smooth pieces, however narrow or skewed it is."""
    steps = 2.0 ** np.arange(-1, 7)[:, None, None]
    # In log odds t, the tails decay over distances of 1/alpha and 1/beta, so add those scales.
    width = mixture.width
    scales = -width - 1 / mixture.alpha, -width, width, width + 1 / mixture.beta
    offsets = np.concatenate([steps * scale for scale in scales])
    return np.sort(np.concatenate([*(mixture.centre + offsets), mixture.centre]), axis=0)
