"""Log probabilities in 60-digit decimal arithmetic. That is slow, so it is only for the rare rows
in which every float formula loses its digits by subtracting nearly equal numbers."""

from collections.abc import Callable
from decimal import Context, Decimal, localcontext
from functools import lru_cache

import numpy as np

from bbstream.bayes.arrays import Bools, Floats
from bbstream.bayes.priors import Component
from bbstream.bayes.saddle import STIRLING

_CONTEXT = Context(prec=60)
_SERIES_FROM = 60
_RESOLUTION = 1e-32


def recompute(
    values: Floats,
    doubtful: Bools,
    counts: tuple[Floats, Floats],
    formula: Callable[[Decimal, Decimal], Decimal | list[Decimal]],
) -> Floats:
    """Replace the doubtful rows (the last axis) with `formula(successes, failures)`."""
    if doubtful.any():
        pairs = np.array(counts).T[doubtful]
        with localcontext(_CONTEXT):
            exact = np.array([formula(*map(Decimal, pair)) for pair in pairs.tolist()], float)
        values[..., doubtful] = np.where(abs(exact) < _RESOLUTION, 0.0, exact).T
    return values


def log_choose(successes: Decimal, failures: Decimal) -> Decimal:
    return -_log_beta(successes + 1, failures + 1) - (successes + failures + 1).ln()


def log_sequence(prior: tuple[Component, ...], successes: Decimal, failures: Decimal) -> Decimal:
    """The log evidence of one ordering of these counts."""
    return _log_total(_log_joints(prior, successes, failures))


def log_weights(
    prior: tuple[Component, ...], successes: Decimal, failures: Decimal
) -> list[Decimal]:
    joints = _log_joints(prior, successes, failures)
    evidence = _log_total(joints)
    return [joint - evidence for joint in joints]


def _log_joints(
    prior: tuple[Component, ...], successes: Decimal, failures: Decimal
) -> list[Decimal]:
    return [
        offset + _log_beta(Decimal(alpha) + successes, Decimal(beta) + failures)
        for offset, (_, alpha, beta) in zip(_log_offsets(prior), prior, strict=True)
    ]


@lru_cache(maxsize=16)
def _log_offsets(prior: tuple[Component, ...]) -> list[Decimal]:
    whole = sum(Decimal(component.weight) for component in prior)
    return [(Decimal(w) / whole).ln() - _log_beta(Decimal(a), Decimal(b)) for w, a, b in prior]


def _log_total(logs: list[Decimal]) -> Decimal:
    largest = max(logs)
    return largest + sum(((log - largest).exp() for log in logs), Decimal(0)).ln()


def _log_beta(a: Decimal, b: Decimal) -> Decimal:
    # `_log_gamma` leaves out a constant. log Γ(1) is 0, so subtracting it puts the constant back.
    return _log_gamma(a) + _log_gamma(b) - _log_gamma(a + b) - _log_gamma(Decimal(1))


@lru_cache(maxsize=4096)
def _log_gamma(x: Decimal) -> Decimal:
    """log Γ(x) - log √(2π), by Stirling's series (DLMF 5.11.1)."""
    skipped = Decimal(1)
    while x < _SERIES_FROM:
        skipped *= x
        x += 1
    series = sum(top / (bottom * x ** (2 * j + 1)) for j, (top, bottom) in enumerate(STIRLING))
    return (x - Decimal("0.5")) * x.ln() - x + series - skipped.ln()
