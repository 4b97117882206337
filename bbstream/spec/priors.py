"""Priors as the user stated them. The package `bayes` turns an interval into shapes."""

from dataclasses import dataclass
from fractions import Fraction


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
class BetaAtObjective:
    """The prior `Beta(mean=objective, strength=…)`, whose mean is each key's own objective."""

    strength: float

    def at(self, objective: float) -> Beta:
        budget, strength = error_budget(objective), Fraction(repr(self.strength))
        return Beta(float((1 - budget) * strength), float(budget * strength))


@dataclass(frozen=True)
class Prior:
    """A mixture whose weights sum to 1. A single Beta is a mixture of one."""

    weights: tuple[float, ...]
    components: tuple[Beta | BetaInterval | BetaAtObjective, ...]


JEFFREYS = Prior((1.0,), (Beta(0.5, 0.5),))


def error_budget(objective: float) -> Fraction:
    """Compute 1 - objective from its decimal digits, as in floats 1 - 0.9999999 is inexact."""
    return 1 - Fraction(repr(objective))
