"""How probable the counts are: under the prior, under another, or at a fixed rate."""

from collections.abc import Callable
from decimal import Decimal

import numpy as np

from bbstream.bayes import precise
from bbstream.bayes.arrays import Floats, log_total
from bbstream.bayes.posterior import Posterior
from bbstream.bayes.saddle import binomial_deviance, binomial_peak, cross_difference
from bbstream.spec.priors import Prior

# A log nearer 0 than this is recomputed in decimals. The float formulas are off by up to 5e-14,
# which for such a value is more than the relative error of 1e-9 that we allow.
_NEAR_ZERO = 2e-4


def evidence(posterior: Posterior) -> Floats:
    return np.where(posterior.trials > 0, np.exp(log_total(posterior.log_joint)), 1.0)


def log_evidence(posterior: Posterior) -> Floats:
    def exact(*counts: Decimal) -> Decimal:
        return precise.log_choose(*counts) + precise.log_sequence(posterior.components, *counts)

    return _sharpened(log_total(posterior.log_joint), posterior, exact)


def log_evidence_sequence(posterior: Posterior) -> Floats:
    def exact(*counts: Decimal) -> Decimal:
        return precise.log_sequence(posterior.components, *counts)

    successes, failures = posterior.counts
    entropy = _surprise(successes, failures) + _surprise(failures, successes)
    return _sharpened(-regret(posterior) - entropy, posterior, exact)


def regret(posterior: Posterior) -> Floats:
    """How much more probable the counts are at their best rate than under the prior, as a log."""
    return binomial_peak(*posterior.counts) - log_total(posterior.log_joint)


def log_bayes_factor(posterior: Posterior, against: Prior) -> Floats:
    rival = Posterior(against, *posterior.counts, objective=posterior.objective)
    if rival.components == posterior.components:
        return np.zeros(len(posterior))

    def exact(*counts: Decimal) -> Decimal:
        ours = precise.log_sequence(posterior.components, *counts)
        return ours - precise.log_sequence(rival.components, *counts)

    ours = log_total(posterior.log_joint)
    factor = ours - log_total(rival.log_joint)
    doubtful = abs(factor) < _NEAR_ZERO + 1e-5 * abs(ours)
    return precise.recompute(factor, doubtful, posterior.counts, exact)


def log_likelihood(posterior: Posterior, rate: float) -> Floats:
    successes, failures = posterior.counts
    if rate in (0, 1):
        return np.where((failures if rate else successes) > 0, -np.inf, 0.0)

    def exact(wins: Decimal, losses: Decimal) -> Decimal:
        chance = Decimal(rate)
        return precise.log_choose(wins, losses) + wins * chance.ln() + losses * (1 - chance).ln()

    rates = np.full(len(posterior), rate)
    excess = cross_difference(successes, 1 - rates, failures, rates)
    misfit = binomial_deviance(successes, failures, rate, 1 - rate, excess)
    value = binomial_peak(successes, failures) - misfit
    doubtful = (abs(value) < _NEAR_ZERO) & (successes > 0) & (failures > 0)
    return precise.recompute(value, doubtful, posterior.counts, exact)


def _surprise(count: Floats, others: Floats) -> Floats:
    return np.where(count > 1e-290, count * np.log1p(others / count), 0.0)


def _sharpened(
    value: Floats, posterior: Posterior, exact: Callable[[Decimal, Decimal], Decimal]
) -> Floats:
    """Recompute logs that are near 0 in decimal arithmetic, as floats get few of their digits."""
    has_events = posterior.trials > 0
    doubtful = has_events & (abs(value) < _NEAR_ZERO)
    return precise.recompute(np.where(has_events, value, 0.0), doubtful, posterior.counts, exact)
