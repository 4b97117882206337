"""The function behind each measure. It takes a posterior, then the measure's arguments in order.

A parameter that can be written under two names, such as `above=` or `below=`, is passed as a pair
of the name and the value.
"""

from collections.abc import Callable, Sequence

import numpy as np
import scipy
from numpy.typing import NDArray

from bbstream.bayes import (
    change,
    closed_forms,
    compare,
    evidence,
    forecast,
    objectives,
    quantiles,
    regions,
    sequential,
)
from bbstream.bayes.arrays import Floats, chunks, log_total, total
from bbstream.bayes.mixture import FAR, Mixture, rate_tails
from bbstream.bayes.posterior import Posterior, PosteriorSet
from bbstream.spec.measures import Measure, Needs


def evaluate(measure: Measure, posterior: Posterior | PosteriorSet) -> Floats:
    """The measure's value for each row, in the measure's shape. NaN or infinity means null."""
    if isinstance(posterior, Posterior) and not len(posterior):
        return evaluate(measure, posterior.given(np.ones(1), np.ones(1)))[:0]
    function = _FUNCTIONS[measure.name]
    given = zip(measure.definition.parameters, measure.arguments, strict=True)
    arguments = [pair if parameter.mirror else pair[1] for parameter, pair in given]
    # Formulas run on whole arrays, so they may divide by zero in rows where they don't apply. Those
    # rows are replaced afterwards, and need no warning.
    with np.errstate(all="ignore"):
        if measure.definition.needs in (Needs.ARMS, Needs.BASELINE):
            return function(posterior, *arguments)
        if isinstance(posterior, PosteriorSet):
            return posterior.each(lambda part: evaluate(measure, part))
        distinct, indexes = posterior.distinct
        return function(distinct, *arguments).take(indexes, axis=0)


def evaluate_change(
    posterior: Posterior | PosteriorSet, steps: Sequence[NDArray[np.int64]]
) -> Floats:
    """Evaluate `change`, the one measure that needs each step's counts as well as the total."""
    if isinstance(posterior, PosteriorSet):
        parts = ((part, [steps[row] for row in rows]) for rows, part in posterior.parts)
        return posterior.gathered([evaluate_change(*part) for part in parts])
    with np.errstate(all="ignore"):
        return change.change(posterior, steps)


def density(posterior: Posterior, rates: Floats) -> Floats:
    """Each row's posterior density at its own row of rates."""
    values = np.empty(rates.shape)
    with np.errstate(all="ignore"):
        for rows in chunks(len(posterior), len(posterior.components) * rates.shape[1]):
            t = scipy.special.logit(rates[rows]).clip(-FAR, FAR)
            values[rows] = np.exp(log_total(posterior.mixture[rows[:, None]].log_rate_densities(t)))
    return values


def distribution(posterior: Posterior, rates: Floats) -> Floats:
    """The distribution function of a posterior with one row, at each rate."""
    with np.errstate(all="ignore"):
        return total(posterior.weight * rate_tails(posterior.alpha, posterior.beta, rates)[0])


def _density_at(posterior: Posterior, rate: float) -> Floats:
    return density(posterior, np.full((len(posterior), 1), rate))[:, 0]


def _against_baseline(
    function: Callable[[Mixture, Mixture, float], Floats], *shape: int
) -> Callable[[Posterior | PosteriorSet, float], Floats]:
    """Make a measure from a function of two arms. Rows with no baseline to beat get NaN."""

    def measure(posterior: Posterior | PosteriorSet, argument: float) -> Floats:
        values = np.full((len(posterior), *shape), np.nan)
        if posterior.arms:
            mixture, (rows, baselines) = posterior.mixture, posterior.arms.challengers()
            for pairs in chunks(len(rows), 32 * len(mixture.alpha)):
                arm, baseline = mixture[rows[pairs]], mixture[baselines[pairs]]
                values[rows[pairs]] = function(arm, baseline, argument)
        return values

    return measure


_FUNCTIONS: dict[str, Callable[..., Floats]] = {
    "mean": closed_forms.mean,
    "variance": closed_forms.variance,
    "se": closed_forms.se,
    "map": lambda posterior: posterior.mode[0],
    "mle": closed_forms.mle,
    "mle_se": closed_forms.mle_se,
    "posterior": closed_forms.components,
    "ess": closed_forms.ess,
    "effective_n": lambda posterior: posterior.trials,
    "shrinkage": closed_forms.shrinkage,
    "predictive": closed_forms.predictive,
    "plugin": closed_forms.plugin,
    "forecast": forecast.forecast,
    "evidence": evidence.evidence,
    "log_evidence": evidence.log_evidence,
    "log_evidence_sequence": evidence.log_evidence_sequence,
    "log_likelihood": evidence.log_likelihood,
    "log_bayes_factor": evidence.log_bayes_factor,
    "median": quantiles.median,
    "quantile": quantiles.quantile,
    "interval": quantiles.interval,
    "p": quantiles.tail_probability,
    "density": _density_at,
    "hdi": regions.hdi,
    "anytime": regions.anytime,
    "p_best": lambda posterior: posterior.contest[0],
    "expected_loss": lambda posterior: posterior.contest[1],
    "p_beats_baseline": _against_baseline(compare.p_beats),
    "lift": _against_baseline(compare.lift, 3),
    "difference": _against_baseline(compare.difference, 3),
    "anytime_difference": sequential.anytime_difference,
    "srm": sequential.srm,
    "burn": objectives.burn,
    "P(burn)": objectives.burn_probability,
    "budget_left": objectives.budget_left,
}
