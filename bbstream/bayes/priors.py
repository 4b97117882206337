"""Turns a prior, however the spec wrote it, into the weights and shapes of its Betas."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import scipy

from bbstream.errors import UsageError
from bbstream.spec.priors import Beta, BetaAtObjective, BetaInterval, Prior

_SEARCHED_SHAPES = (1e-9, 1e18)


class Component(NamedTuple):
    weight: float
    alpha: float
    beta: float


@lru_cache(maxsize=1024)
def resolve(prior: Prior, objective: float | None = None) -> tuple[Component, ...]:
    betas = (_as_beta(part, objective) for part in prior.components)
    return tuple(
        Component(float(weight), float(beta.alpha), float(beta.beta))
        for weight, beta in zip(prior.weights, betas, strict=True)
    )


def _as_beta(part: Beta | BetaInterval | BetaAtObjective, objective: float | None) -> Beta:
    if isinstance(part, BetaAtObjective):
        assert objective is not None
        return part.at(objective)
    return part if isinstance(part, Beta) else _with_interval(part)


def _with_interval(interval: BetaInterval) -> Beta:
    """Find the Beta that has this central interval, by one search inside another.

    For any `beta`, just one `alpha` puts the low end in the right place. With that `alpha`, a
    larger `beta` makes the interval narrower, so the outer search moves the high end into place.
    """
    low, high, tail = interval.low, interval.high, (1 - interval.level) / 2

    def alpha_for(beta: float) -> float:
        return _least_shape(lambda alpha: scipy.special.betainc(alpha, beta, low) < tail)

    # A normal approximation estimates alpha + beta first. If that is far out of range, the search
    # would take seconds to fail.
    strength = low * (1 - high) * (2 * scipy.special.ndtri(tail) / (high - low)) ** 2
    if strength < 10 * _SEARCHED_SHAPES[1]:
        beta = _least_shape(lambda beta: scipy.special.betaincc(alpha_for(beta), beta, high) < tail)
        alpha = alpha_for(beta)
        tails = scipy.special.betainc(alpha, beta, low), scipy.special.betaincc(alpha, beta, high)
        if all(math.isclose(found, tail, rel_tol=1e-5) for found in tails):
            return Beta(alpha, beta)
    raise UsageError(
        f"no Beta with usable shapes has {interval.level:g} of its mass between {low:g} and "
        f"{high:g}; widen the interval, or write Beta(mean=…, strength=…)"
    )


def _least_shape(is_enough: Callable[[float], object]) -> float:
    """The smallest Beta shape for which `is_enough` is true, found by bisection on a log scale."""
    low, high = _SEARCHED_SHAPES
    while low < (middle := math.sqrt(low * high)) < high:
        low, high = (low, middle) if is_enough(middle) else (middle, high)
    return high
