"""Empirical Bayes: finds the prior under which many keys' counts are most probable.

The objective is that of Minka, "Estimating a Dirichlet distribution" (2000), for two outcomes.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from bbstream.bayes.arrays import Floats, log_total, total
from bbstream.bayes.posterior import log_evidences
from bbstream.bayes.saddle import binomial_deviance, binomial_peak
from bbstream.errors import BbstreamError
from bbstream.spec import limits
from bbstream.spec.priors import Beta, Prior

# Even if all keys share one rate, a fitted Beta's log evidence beats that single rate's by this
# much one time in twenty. So a smaller gain doesn't show that the keys differ.
_GAIN_BY_CHANCE = 1.353
_NO_GAIN = 1e-3
_WEAKEST = 1e-3


class Fit(NamedTuple):
    prior: Prior
    log_evidence: float
    is_capped: bool  # whether a Beta in the prior hit the cap on alpha + beta: all keys' trials
    # If a single rate for all keys fits nearly as well as `prior`, the data barely fix its
    # alpha + beta. This is then the lowest alpha + beta that fits nearly as well, and else None.
    least_strength: float | None = None


@dataclass(frozen=True)
class Groups:
    """The distinct pairs of counts, each with at least one trial, and how many keys have each."""

    successes: Floats
    failures: Floats
    copies: Floats

    @property
    def size(self) -> int:
        return int(self.copies.sum())

    @property
    def trials(self) -> float:
        return float(self.copies @ (self.successes + self.failures))

    @property
    def pooled_rate(self) -> float:
        return float(self.copies @ self.successes) / self.trials


def fit(groups: Groups, components: int) -> list[Fit]:
    """The best mixture of 1, 2, … `components` Betas. Raises if the data can't determine one."""
    _check_enough(groups, components)
    fits: list[Fit] = []
    best = np.empty((3, 0))
    with np.errstate(all="ignore"):
        for size in range(1, components + 1):
            starts = [_from_slices(groups, size), *(_split(best, k) for k in range(size - 1))]
            if size == 1:  # also try from alpha + beta = 1, where small keys can make a second peak
                starts.append(np.array([[0], [special.logit(groups.pooled_rate)], [0]]))
            score, best = max((_climb(groups, start) for start in starts), key=lambda x: x[0])
            _check_gain(groups, score, fits)
            is_capped = bool(best[2].max() > _strongest(groups) - 1e-3)
            is_weak = size == 1 and score < _log_evidence_of_one_rate(groups) + _GAIN_BY_CHANCE
            least = _least_strength(groups, score, best) if is_weak else None
            fits.append(Fit(_as_prior(best), score, is_capped, least))
    return fits


def best_supported(fits: list[Fit], groups: Groups) -> int:
    """The number of components with the best Bayesian information criterion (3 parameters each)."""
    price = 1.5 * np.log(groups.size)
    return 1 + int(np.argmax([fit.log_evidence - price * k for k, fit in enumerate(fits)]))


def _check_enough(groups: Groups, components: int) -> None:
    if groups.size < 2:
        raise _undetermined(
            f"it holds {'a single key' if groups.size else 'no events'}, and a prior describes "
            "how the rate varies between keys. Name a field with `by`"
        )
    if groups.size < 3 * components - 1:
        raise _undetermined(f"{groups.size} keys are too few for {components} components")
    if not (groups.successes.any() and groups.failures.any()):
        raise _undetermined(f"every event is a {'success' if groups.pooled_rate else 'failure'}")
    if not (groups.successes * groups.failures).any():
        raise _undetermined("no key has both a success and a failure. Use a coarser `by`")


def _check_gain(groups: Groups, score: float, smaller: list[Fit]) -> None:
    if not (
        smaller or _is_overdispersed(groups) or score > _log_evidence_of_one_rate(groups) + _NO_GAIN
    ):
        raise _undetermined(
            "there is no spread between keys beyond what chance gives. "
            f"They may all share one rate, about {groups.pooled_rate:.4g}"
        )
    if smaller and score < smaller[-1].log_evidence + _NO_GAIN:
        size = len(smaller)
        raise _undetermined(
            f"{size + 1} components explain it no better than {size}. Use --components {size}"
        )


def _is_overdispersed(groups: Groups) -> bool:
    """Whether the keys' rates vary more than one shared rate would make them.

    If so, the evidence rises as the prior's alpha + beta comes down from infinity, so some finite
    value is best. The result is whether the score test's statistic is positive.
    """
    rate = groups.pooled_rate
    excess = groups.successes * (1 - rate) - groups.failures * rate
    return bool(groups.copies @ excess**2 > groups.trials * rate * (1 - rate) * (1 + 1e-9))


def _least_strength(groups: Groups, score: float, best: Floats) -> float:
    """The lowest alpha + beta at which a Beta with the best mean fits nearly as well as `best`.

    This is the lower end of the profile likelihood interval.
    """

    def margin(log_strength: float) -> float:
        def loss(log_odds: float) -> float:
            return -_score(groups, np.array([[0], [log_odds], [log_strength]]))[0]

        lowest = optimize.minimize_scalar(loss, (best[1, 0], best[1, 0] + _widths(best)[0])).fun
        return float(_GAIN_BY_CHANCE - lowest - score)

    weakest = np.log(_WEAKEST)
    if margin(weakest) >= 0:
        return _WEAKEST
    return float(np.exp(optimize.brentq(margin, weakest, best[2, 0], xtol=1e-4)))


def _undetermined(reason: str) -> BbstreamError:
    return BbstreamError(f"The data can't determine a prior: {reason}.")


def _log_evidence_of_one_rate(groups: Groups) -> float:
    successes, failures, rate = groups.successes, groups.failures, groups.pooled_rate
    excess = successes - (successes + failures) * rate
    misfit = binomial_deviance(successes, failures, rate, 1 - rate, excess)
    return float(groups.copies @ (binomial_peak(successes, failures) - misfit))


# A candidate prior has a column for each Beta: log weight, the mean's log odds, log(alpha + beta).


def _from_slices(groups: Groups, size: int) -> Floats:
    """A prior to start from: sort the keys by rate, and give each of `size` equal slices a Beta."""
    wins, losses = groups.successes + 0.5, groups.failures + 0.5
    order = np.argsort(wins / losses)
    ranks = (np.arange(32 * size) + 0.5) * groups.size / (32 * size)
    sample = order[np.searchsorted(np.cumsum(groups.copies[order]), ranks)].reshape(size, -1)
    rates = wins[sample] / (wins + losses)[sample]
    mean = rates.mean(axis=1)
    strength = np.minimum(mean * (1 - mean) / rates.var(axis=1), (wins + losses).max())
    return np.array([np.zeros(size), special.logit(mean), np.log(strength)])


def _split(candidate: Floats, component: int) -> Floats:
    """The candidate prior with one more component, made by pulling `component` apart into two."""
    halves = np.column_stack([candidate, candidate[:, component]])
    apart = 0.7 * _widths(candidate)[component]
    halves[:, [component, -1]] += [[-np.log(2)] * 2, [-apart, apart], [np.log(2)] * 2]
    return halves


def _climb(groups: Groups, start: Floats) -> tuple[float, Floats]:
    """Optimises a prior from `start`. Returns the highest log evidence found, and its prior."""
    # The optimiser is slow if its variables differ much in scale. So each component's mean is
    # measured in that component's own width.
    units = np.ones(start.shape)
    units[1] = _widths(start)

    def loss(point: Floats) -> tuple[float, Floats]:
        score, gradient = _score(groups, point.reshape(units.shape) * units)
        return -score / groups.size, -(gradient * units).ravel() / groups.size

    low = np.array([[-14], [-35], [np.log(_WEAKEST)]]) / units
    high = np.array([[14], [35], [_strongest(groups)]]) / units
    result = optimize.minimize(
        loss,
        (start / units).clip(low, high).ravel(),
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds(low.ravel(), high.ravel()),
        options={"ftol": 1e-14, "gtol": 1e-9, "maxiter": 500},
    )
    return -result.fun * groups.size, result.x.reshape(units.shape) * units


def _score(groups: Groups, candidate: Floats) -> tuple[float, Floats]:
    """The log evidence and its gradient."""
    successes, failures = groups.successes, groups.failures
    weight, alpha, beta = _unpack(candidate)[..., None]
    strength = alpha + beta
    joint = np.log(weight) + log_evidences(alpha, beta, successes, failures)
    evidence = log_total(joint)
    members = np.exp(joint - evidence) * groups.copies
    shared = special.psi(strength + successes + failures) - special.psi(strength)
    by_alpha = special.psi(alpha + successes) - special.psi(alpha) - shared
    by_beta = special.psi(beta + failures) - special.psi(beta) - shared
    gradient = [
        members - weight * groups.copies,
        members * (by_alpha - by_beta) * alpha * beta / strength,
        members * (by_alpha * alpha + by_beta * beta),
    ]
    return float(groups.copies @ evidence), np.sum(gradient, axis=2)


def _strongest(groups: Groups) -> float:
    """The cap on log(alpha + beta): a prior may not be worth more events than it was fitted to."""
    return float(np.log(min(groups.trials, limits.SHAPES[1])))


def _widths(candidate: Floats) -> Floats:
    return np.sqrt(total(1 / (_unpack(candidate)[1:] + 1)))


def _unpack(candidate: Floats) -> Floats:
    """A candidate prior as three rows: its components' weights, alphas and betas."""
    log_weight, log_odds, log_strength = candidate
    shapes = special.expit([log_odds, -log_odds]) * np.exp(log_strength)
    return np.vstack([special.softmax(log_weight), shapes])


def _as_prior(candidate: Floats) -> Prior:
    """The candidate as a `Prior`, with components in order of mean, rounded for pasting."""
    weight, *shapes = _unpack(candidate[:, np.argsort(candidate[1])])
    millionths = np.maximum(np.round(weight * 1e6), 1)
    millionths[weight.argmax()] += 1e6 - millionths.sum()
    pairs = np.clip(shapes, *limits.SHAPES).T
    betas = (Beta(float(f"{alpha:.6g}"), float(f"{beta:.6g}")) for alpha, beta in pairs)
    return Prior(tuple((millionths / 1e6).tolist()), tuple(betas))
