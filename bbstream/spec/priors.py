"""Priors as the user stated them. Turning an interval into shapes is `bayes`'s job."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Beta:
    alpha: float
    beta: float


@dataclass(frozen=True)
class BetaInterval:
    """The Beta whose equal-tailed interval at `level` is [low, high]."""

    low: float
    high: float
    level: float


@dataclass(frozen=True)
class Prior:
    """A mixture whose weights sum to 1. A single Beta is a mixture of one."""

    weights: tuple[float, ...]
    components: tuple[Beta | BetaInterval, ...]
