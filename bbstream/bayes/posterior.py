"""The posteriors of many keys, and the work that their measures share.

The conjugate update of a mixture is in Murphy, "Probabilistic Machine Learning: An Introduction"
(2022), section 4.6.2.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from bbstream.bayes import compare, modes, precise
from bbstream.bayes.arrays import Floats, Ints, chunks, log_total
from bbstream.bayes.compare import Arms
from bbstream.bayes.mixture import Mixture
from bbstream.bayes.priors import Component, resolve
from bbstream.bayes.saddle import beta_peak, binomial_peak, cross_difference, deviance
from bbstream.spec.priors import Prior

# A log evidence this large has too few digits after the point to weigh one component against
# another, so the weights are computed again in decimal arithmetic.
_COARSE_LOG = 1e5


@dataclass(frozen=True, eq=False)
class Posterior:
    """A posterior for each row, under one prior. Counts may be fractional. Properties are lazy."""

    prior: Prior
    successes: Floats
    failures: Floats
    arms: Arms | None = None
    objective: float | None = None

    def __len__(self) -> int:
        return len(self.successes)

    def given(self, successes: Floats, failures: Floats) -> "Posterior":
        """The same prior with other counts."""
        return Posterior(self.prior, successes, failures, objective=self.objective)

    def each(self, function: Callable[["Posterior"], Floats]) -> Floats:
        """Returns `function(self)`, so that callers can treat a `Posterior` as a `PosteriorSet`."""
        return function(self)

    @property
    def counts(self) -> tuple[Floats, Floats]:
        return self.successes, self.failures

    @cached_property
    def trials(self) -> Floats:
        return self.successes + self.failures

    @cached_property
    def distinct(self) -> tuple["Posterior", Ints]:
        """A posterior of the distinct pairs of counts, and each row's index in it.

        Small keys often have the same counts, so this saves most of the work on them.
        """
        pairs, indexes = np.unique(self.successes + 1j * self.failures, return_inverse=True)
        return self.given(pairs.real.copy(), pairs.imag.copy()), indexes

    @cached_property
    def components(self) -> tuple[Component, ...]:
        return resolve(self.prior, self.objective)

    @cached_property
    def prior_columns(self) -> Floats:
        """The prior's weights, alphas and betas, each with one row per component."""
        return np.array(self.components).T[..., None]

    @cached_property
    def alpha(self) -> Floats:
        return self.prior_columns[1, :] + self.successes

    @cached_property
    def beta(self) -> Floats:
        return self.prior_columns[2, :] + self.failures

    @cached_property
    def log_joint(self) -> Floats:
        """For each component, the log of its prior weight times the probability of the counts."""
        weight, alpha, beta = self.prior_columns
        joint = np.empty(self.alpha.shape)
        for rows in chunks(len(self), 4 * len(weight)):
            joint[:, rows] = log_evidences(alpha, beta, self.successes[rows], self.failures[rows])
        joint += np.log(weight)
        return joint

    @cached_property
    def log_weight(self) -> Floats:
        """The log of each component's weight after the counts are taken into account."""
        if len(self.components) == 1:
            return np.zeros(self.alpha.shape)
        largest = self.log_joint.max(axis=0)
        relative: Floats = self.log_joint - largest
        doubtful = (largest < -_COARSE_LOG) & ((relative > -750).sum(axis=0) > 1)
        exact = partial(precise.log_weights, self.components)
        return precise.recompute(relative - log_total(relative), doubtful, self.counts, exact)

    @cached_property
    def weight(self) -> Floats:
        return np.where(self.trials > 0, np.exp(self.log_weight), self.prior_columns[0])

    @cached_property
    def mixture(self) -> Mixture:
        return Mixture(self.log_weight, self.alpha, self.beta, beta_peak(self.alpha, self.beta))

    @cached_property
    def landscape(self) -> modes.Landscape:
        _, alpha, beta = self.prior_columns
        # The 1 is subtracted first. Otherwise a tiny count, left by `decay`, would be rounded away
        # when it is added to a shape of 1.
        return modes.Landscape(self.mixture, alpha - 1 + self.successes, beta - 1 + self.failures)

    @cached_property
    def mode(self) -> tuple[Floats, Floats]:
        """The most probable rate, and 1 minus it."""
        return modes.global_mode(self.landscape)

    @cached_property
    def contest(self) -> Floats:
        """Each arm's chance of being the best, and its expected loss."""
        return compare.contest(self.mixture, self.arms)


class PosteriorSet:
    """A `Posterior` for the rows of each prior. Arms with different priors are still compared."""

    def __init__(self, parts: Sequence[tuple[Ints, Posterior]], arms: Arms | None) -> None:
        self.parts = parts
        self.arms = arms

    def __len__(self) -> int:
        return sum(len(rows) for rows, _ in self.parts)

    def gathered(self, values: Sequence[Floats]) -> Floats:
        """Put each part's values in that part's rows. Shorter lists are padded with NaN."""
        shape = np.max([each.shape[1:] for each in values], axis=0).astype(int)
        table = np.full((len(self), *shape), np.nan)
        for (rows, _), each in zip(self.parts, values, strict=True):
            table[tuple(map(slice, (None, *each.shape[1:])))][rows] = each
        return table

    def each(self, function: Callable[[Posterior], Floats]) -> Floats:
        return self.gathered([function(part) for _, part in self.parts])

    @property
    def counts(self) -> tuple[Floats, Floats]:
        return self.each(lambda part: part.successes), self.each(lambda part: part.failures)

    @cached_property
    def mixture(self) -> Mixture:
        """All rows as one `Mixture`. A row with fewer components is padded with weightless ones."""
        size = max(len(part.components) for _, part in self.parts)
        fields = np.empty((4, size, len(self)))
        for rows, part in self.parts:
            own, count = part.mixture, len(part.components)
            stacked = np.array([own.log_weight, own.alpha, own.beta, own.log_peak])
            fields[:, :, rows] = stacked[:, np.arange(size).clip(max=count - 1)]
            fields[0][count:, rows] = -np.inf
        return Mixture(*fields)

    @cached_property
    def contest(self) -> Floats:
        return compare.contest(self.mixture, self.arms)


def posteriors(
    priors: Sequence[tuple[Prior, float | None]],
    choice: Ints,
    successes: Floats,
    failures: Floats,
    arms: Arms | None = None,
) -> Posterior | PosteriorSet:
    """`priors` has pairs of a prior and an objective, and `choice` each row's index among them."""
    if len(priors) == 1:
        return Posterior(priors[0][0], successes, failures, arms, priors[0][1])
    indexes = (np.flatnonzero(choice == index) for index in range(len(priors)))
    parts = [
        (rows, Posterior(prior, successes[rows], failures[rows], objective=objective))
        for (prior, objective), rows in zip(priors, indexes, strict=True)
    ]
    return PosteriorSet(parts, arms)


def log_evidences(alpha: Floats, beta: Floats, successes: Floats, failures: Floats) -> Floats:
    """The log probability of the counts under a Beta prior, which is the beta-binomial.

    By Bayes' rule it is likelihood · prior / posterior at any rate. The posterior mean is used,
    because `saddle` can give all three there without cancellation.
    """
    strength, trials = alpha + beta, successes + failures
    whole = strength + trials
    rate, rest = (alpha + successes) / whole, (beta + failures) / whole
    excess = cross_difference(successes, beta, failures, alpha) / whole
    misfit = deviance(
        np.array(np.broadcast_arrays(successes, failures, alpha, beta)),
        np.array([trials * rate, trials * rest, strength * rate, strength * rest]),
        np.array([excess, -excess, -excess, excess]),
    )
    narrowing = beta_peak(alpha + successes, beta + failures) - beta_peak(alpha, beta)
    misfits: Floats = (misfit[0] + misfit[1]) + (misfit[2] + misfit[3])
    return binomial_peak(successes, failures) - narrowing - misfits
