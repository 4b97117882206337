"""Computes many integrals over the log odds at once, each to a small relative error.

The range is cut into *panels*. In each, a polynomial is fitted through the function's values at
fixed *nodes*, and integrated exactly. A panel is halved if the polynomial's highest terms are not
small, since it then fits badly.

This is adaptive Gauss-Lobatto quadrature, as in Gander and Gautschi, "Adaptive Quadrature -
Revisited" (BIT 40, 2000), but with more nodes and an error estimate from Legendre coefficients.
"""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import legendre

from bbstream.bayes.arrays import Floats, Ints, chunks
from bbstream.bayes.mixture import Mixture
from bbstream.bayes.roots import midpoint

# The function to integrate. It takes log odds, indexed by panel and node, and for each panel the
# row of `edges` that it belongs to. It returns values, indexed by panel, integral and node.
Integrand = Callable[[Floats, Ints], Floats]

_NODE_COUNT = 28
_TOLERANCE = 1e-8
_NEGLIGIBLE = 1e-300
_MAX_ROUNDS = 64

# Lobatto's nodes include a panel's ends, so that a steep tail cannot hide just inside one.
_NODES = np.array([-1, *legendre.Legendre.basis(_NODE_COUNT - 1).deriv().roots(), 1])
_TO_SERIES = np.linalg.inv(legendre.legvander(_NODES, _NODE_COUNT - 1)).T
# Turns values at the nodes into three of the polynomial's coefficients. The lowest is its mean over
# the panel, and the two highest measure the error.
_RULE = np.ascontiguousarray(_TO_SERIES[:, [0, -2, -1]])
# Turns values at the nodes into the integral from the panel's start up to each node.
_RUNNING = _TO_SERIES @ legendre.legval(_NODES, legendre.legint(np.eye(_NODE_COUNT), lbnd=-1)) / 2


def tails_across(mixture: Mixture, nodes: Floats, density: Floats) -> tuple[Floats, Floats]:
    """The mass below and above each node of a panel.

    Exact tails are slow, so they are computed only at the panel's ends, and the density is
    integrated from there. Where that is inaccurate the result is also jagged, so `integrate` halves
    the panel.
    """
    ends = nodes[..., [0, -1]]
    below, above = mixture.tails(ends)
    mass = density * np.diff(ends)
    rising, falling = mass @ _RUNNING, mass @ _RUNNING[::-1, ::-1].copy()
    return (
        np.clip(below[..., :1] + rising, below[..., :1], below[..., 1:]),
        np.clip(above[..., 1:] + falling, above[..., 1:], above[..., :1]),
    )


def landmarks(mixture: Mixture) -> Floats:
    """The first panel edges for each row, close enough that no narrow peak falls between nodes.

    Edges are multiples of powers of two, so that similar components share them and save panels.
    """
    alpha, beta, width = mixture.alpha, mixture.beta, mixture.width
    centre = np.log((alpha + 1) / (beta + 1))
    step = 2 ** np.ceil(np.log2(4.5 * width))
    inner = (np.round(centre / step) + np.arange(-2, 3)[:, None, None]) * step
    lowest = (centre - 40 * width - 750 / alpha).min(axis=0)
    highest = (centre + 40 * width + 750 / beta).max(axis=0)
    return np.vstack([lowest, *inner, highest]).T


def integrate(integrand: Integrand, edges: Floats, cost: int) -> Floats:
    """For each row of `edges`, integrate from its lowest edge to its highest. The integrand may
    give several functions at once, so the result is indexed by row and function.

    The integrand must never be negative. `cost` is how many numbers it works with for each node.
    """
    edges = np.sort(edges, axis=1)
    owners, indexes = np.nonzero(edges[:, 1:] > edges[:, :-1])
    low, high = edges[owners, indexes], edges[owners, indexes + 1]
    areas, errors = _estimate(integrand, owners, low, high, cost)
    for _ in range(_MAX_ROUNDS):
        totals = np.zeros((len(edges), areas.shape[1]))
        np.add.at(totals, owners, areas)
        rough = (errors > _TOLERANCE * totals[owners] + _NEGLIGIBLE).any(axis=1)
        if not rough.any():
            break
        middle = midpoint(low[rough], high[rough])
        halves = np.tile(owners[rough], 2), np.r_[low[rough], middle], np.r_[middle, high[rough]]
        more_areas, more_errors = _estimate(integrand, *halves, cost)
        owners = np.append(owners[~rough], halves[0])
        low, high = np.append(low[~rough], halves[1]), np.append(high[~rough], halves[2])
        areas = np.vstack([areas[~rough], more_areas])
        errors = np.vstack([errors[~rough], more_errors])
    return totals


def _estimate(
    integrand: Integrand, owners: Ints, low: Floats, high: Floats, cost: int
) -> tuple[Floats, Floats]:
    """Each panel's areas, and a generous guess at their errors."""
    width = (high - low)[:, None]
    parts = [
        integrand(low[panels, None] + width[panels] * (_NODES + 1) / 2, owners[panels]) @ _RULE
        for panels in chunks(len(owners), cost * _NODE_COUNT)
    ]
    series = np.concatenate(parts) * width[..., None]
    return series[..., 0], abs(series[..., 1]) + abs(series[..., 2])
