"""Mixtures of Betas, as functions of the log odds t = log(rate / (1 - rate)).

As a float, a rate of 1 - 1e-20 is just 1, but its t is as accurate as that of 1e-20. In t, too,
every Beta is one smooth bump that is nowhere infinite. Arrays have components on the first axis,
and the other axes broadcast against t. Tails are the regularised incomplete beta function (DLMF
8.17).
"""

from dataclasses import dataclass

import numpy as np
import scipy

from bbstream.bayes.arrays import Floats, Ints, total

# The log odds that stand for a rate of 1. With infinity, a shape of 1 would give 0 · inf = NaN.
FAR = 1e100
# Past these log odds a log density is a straight line, and exp() would soon overflow.
STRAIGHT = 600.0


@dataclass(frozen=True)
class Mixture:
    log_weight: Floats
    alpha: Floats
    beta: Floats
    log_peak: Floats  # each component's highest log density of t

    def __getitem__(self, rows: Ints) -> "Mixture":
        return Mixture(*(field.take(rows, axis=1) for field in self._fields))

    def followed_by(self, other: "Mixture") -> "Mixture":
        """This mixture's rows, then `other`'s. Both must have the same number of components."""
        return Mixture(*map(np.hstack, zip(self._fields, other._fields, strict=True)))

    @property
    def _fields(self) -> tuple[Floats, ...]:
        return self.log_weight, self.alpha, self.beta, self.log_peak

    @property
    def mirrored(self) -> "Mixture":
        """The distribution of 1 - rate."""
        return Mixture(self.log_weight, self.beta, self.alpha, self.log_peak)

    @property
    def weight(self) -> Floats:
        return np.exp(self.log_weight)

    @property
    def centre(self) -> Floats:
        return np.log(self.alpha / self.beta)

    @property
    def width(self) -> Floats:
        """The distance in t over which each component changes markedly."""
        return np.sqrt(1 / (self.alpha + 1) + 1 / (self.beta + 1))

    def densities(self, t: Floats) -> Floats:
        """Each component's weighted density of t."""
        return np.exp(self.log_weight + self.log_peak + log_bump(self.alpha, self.beta, t))

    def log_rate_densities(self, t: Floats) -> Floats:
        """Each component's weighted log density of the rate."""
        alpha, beta = self.alpha, self.beta
        jacobian = np.log((alpha + beta) ** 2 / (alpha * beta))  # log(dt / d rate) at the mean rate
        return self.log_weight + self.log_peak + jacobian + log_bump(alpha, beta, t, less=1)

    def tails(self, t: Floats) -> tuple[Floats, Floats]:
        """The mass below and above t."""
        below, above = beta_tails(self.alpha, self.beta, t)
        weight = self.weight
        return total(weight * below), total(weight * above)


def log_bump(alpha: Floats, beta: Floats, t: Floats, less: int = 0) -> Floats:
    """The log of rate^(alpha - less) (1 - rate)^(beta - less), minus its value at the mean rate."""
    small, large = np.minimum(alpha, beta), np.maximum(alpha, beta)
    # Measure from whichever of 0 and 1 is nearer the mean. That keeps the logarithm's argument
    # above 1/2, where it is accurate.
    offset = np.where(alpha <= beta, 1.0, -1.0) * t - np.log(small / large)
    curved = np.minimum(offset, STRAIGHT)
    growth = np.log1p(small / (small + large) * np.expm1(curved))
    small, large = small - less, large - less
    bump: Floats = small * curved - (small + large) * growth - large * (offset - curved)
    return bump


def beta_tails(alpha: Floats, beta: Floats, t: Floats) -> tuple[Floats, Floats]:
    """A Beta's mass below and above t. Even a tiny tail keeps all its digits."""
    is_low, distance = t <= 0, abs(t)
    near, far = np.where(is_low, alpha, beta), np.where(is_low, beta, alpha)
    outer, inner = rate_tails(near, far, scipy.special.expit(-np.minimum(distance, STRAIGHT)))
    if (distance > STRAIGHT).any():
        fade = near * np.minimum(STRAIGHT - distance, 0)
        outer, inner = outer * np.exp(fade), inner - outer * np.expm1(fade)
    return np.where(is_low, outer, inner), np.where(is_low, inner, outer)


def rate_tails(alpha: Floats, beta: Floats, rate: Floats) -> tuple[Floats, Floats]:
    """A Beta's mass below and above a rate. The tail away from the mean may be tiny, so that one is
    computed, and the other is 1 minus it."""
    alpha = _nudged(alpha, beta)
    beta = _nudged(beta, alpha)
    zeros = np.zeros(np.broadcast(alpha, beta, rate).shape)  # `broadcast_arrays` is far slower
    alpha, beta, rate = alpha + zeros, beta + zeros, rate + zeros
    is_below = rate * (alpha + beta) < alpha
    # An upper tail is the lower tail of the mirrored Beta at 1 - rate, which SciPy computes three
    # times as fast. But 1 - rate would round away a small rate's digits, so those go directly.
    direct = ~is_below & (rate < 0.1)
    mirrored = np.where(is_below, [alpha, beta, rate], [beta, alpha, 1 - rate])
    if direct.any():
        tail: Floats = np.empty(rate.shape)
        tail[~direct] = scipy.special.betainc(*mirrored[:, ~direct])
        tail[direct] = scipy.special.betaincc(alpha[direct], beta[direct], rate[direct])
    else:
        tail = np.asarray(scipy.special.betainc(*mirrored))
    return np.where(is_below, tail, 1 - tail), np.where(is_below, 1 - tail, tail)


def _nudged(shape: Floats, other: Floats) -> Floats:
    """Change a shape in its last bit where SciPy would take a shortcut that loses many digits. It
    does so for small whole shapes, and for equal ones."""
    return np.where(
        (other > 1000) & ((shape < 40) | (shape == other)), shape * (1 + 2.0**-52), shape
    )
