"""The posteriors of rows that don't all have the same prior."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from bbstream.bayes import compare
from bbstream.bayes.arrays import Floats, Ints
from bbstream.bayes.compare import Arms
from bbstream.bayes.mixture import Mixture
from bbstream.bayes.posterior import Posterior
from bbstream.spec.priors import Prior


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
    places = (np.flatnonzero(choice == place) for place in range(len(priors)))
    parts = [
        (rows, Posterior(prior, successes[rows], failures[rows], objective=objective))
        for (prior, objective), rows in zip(priors, places, strict=True)
    ]
    return PosteriorSet(parts, arms)
