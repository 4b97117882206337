"""One posterior, with the methods of a frozen SciPy distribution."""

import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bbstream.bayes import density, distribution, evaluate
from bbstream.bayes.arrays import Floats
from bbstream.engine import Key, KeyPriors
from bbstream.errors import UsageError
from bbstream.lang import format_prior
from bbstream.lang.reader import parse_prior
from bbstream.spec.measures import Measure
from bbstream.spec.model import Spec
from bbstream.spec.variables import bind


class Posterior:
    """The distribution of a rate, given a prior and counts, which may be fractional.

    `prior` is written as in a spec, or is a `Spec`. If that has `prior … for` or `objective … for`,
    `key` gives the text of each key field. Each method takes a number or an array.
    """

    def __init__(
        self,
        prior: Spec | str,
        successes: float = 0,
        failures: float = 0,
        *,
        key: Mapping[str, str | None] | None = None,
    ) -> None:
        if not (0 <= successes < math.inf and 0 <= failures < math.inf):
            raise UsageError(f"Counts are 0 or more, and not {successes} and {failures}.")
        if isinstance(prior, str):
            prior = Spec(prior=parse_prior(prior, Spec(), "prior"))
        spec = bind(prior, os.environ)
        counts = np.array([[successes], [failures]], float)
        self._posterior = KeyPriors(spec, [_key(spec, key or {})]).of(0, *counts)

    def __repr__(self) -> str:
        counts = ", ".join(f"{count[0]:.15g}" for count in self._posterior.counts)
        return f"Posterior({format_prior(self._posterior.prior)!r}, {counts})"

    def pdf(self, rate: ArrayLike) -> Any:
        """The density."""
        rates = np.asarray(rate, float)
        if not rates.size:
            return rates
        values = density(self._posterior, rates.clip(0, 1).reshape(1, -1)).reshape(rates.shape)
        return np.where((rates < 0) | (rates > 1), 0, values)[()]

    def cdf(self, rate: ArrayLike) -> Any:
        """The probability that the rate is below this one."""
        rates = np.asarray(rate, float)
        values = distribution(self._posterior, rates.clip(0, 1).ravel()).reshape(rates.shape)
        return np.where(rates >= 1, 1, values)[()]

    def ppf(self, probability: ArrayLike) -> Any:
        """The quantile, which is the inverse of `cdf`. NaN outside 0 to 1."""
        chances = np.asarray(probability, float)
        return np.array([self._quantile(p) for p in chances.flat]).reshape(chances.shape)[()]

    def rvs(
        self,
        size: int | tuple[int, ...] | None = None,
        random_state: int | np.random.Generator | None = None,
    ) -> Any:
        """Random draws of the rate. The same `random_state` gives the same draws."""
        random, posterior = np.random.default_rng(random_state), self._posterior
        weights: Floats = posterior.weight[:, 0]
        chosen = random.choice(len(weights), size, p=weights / weights.sum())
        return random.beta(posterior.alpha[chosen, 0], posterior.beta[chosen, 0])

    def _quantile(self, p: float) -> float:
        if not 0 < p < 1:
            return p if p in (0, 1) else math.nan
        return float(evaluate(Measure("quantile", (("p", p),)), self._posterior)[0])


def _key(spec: Spec, given: Mapping[str, str | None]) -> Key:
    names = [field.name for field in spec.key_fields]
    if (given or spec.priors_for or spec.objectives_for) and {*given} != {*names}:
        example = dict.fromkeys(names, "…")
        raise UsageError(f"Name each of this spec's key fields, and no other: key={example}")
    return tuple(None if (value := given.get(name)) is None else str(value) for name in names)
