"""Posteriors with the methods of a frozen SciPy distribution."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import polars as pl
import scipy
from numpy.typing import ArrayLike

from bbstream.bayes import evaluate
from bbstream.bayes.arrays import Floats, Ints, log_total
from bbstream.bayes.mixture import FAR, rate_tails
from bbstream.bayes.quantiles import log_odds_quantile
from bbstream.engine import Key, KeyPriors
from bbstream.errors import UsageError
from bbstream.events.values import as_text
from bbstream.lang import format_prior
from bbstream.lang.reader import parse_prior
from bbstream.notebook import summaries
from bbstream.spec.measures import Measure
from bbstream.spec.model import Spec
from bbstream.spec.variables import bind


class Posterior:
    """The distribution of a rate, given a prior and counts, which may be fractional.

    `prior` is written as in a spec, or is a `Spec`. If that has `prior … for` or `objective … for`,
    `key` gives the value of each key field. Arrays of counts make an array of posteriors, against
    which a method's argument broadcasts, as in SciPy.
    """

    def __init__(
        self,
        prior: Spec | str,
        successes: ArrayLike = 0,
        failures: ArrayLike = 0,
        *,
        key: Mapping[str, object] | None = None,
    ) -> None:
        counts = _counts(successes, failures)
        if isinstance(prior, str):
            prior = Spec(prior=parse_prior(prior, Spec(), "prior"))
        spec = bind(prior)
        self._shape = counts.shape[1:]
        self._posterior = KeyPriors(spec, [_key(spec, key or {})]).of(0, *counts.reshape(2, -1))

    def __repr__(self) -> str:
        style: Any = {"float": "{:.15g}".format}
        counts = (
            np.array2string(each.reshape(self._shape), separator=", ", formatter=style)
            for each in self._posterior.counts
        )
        return f"Posterior({format_prior(self._posterior.prior)!r}, {', '.join(counts)})"

    def pdf(self, rate: ArrayLike) -> Any:
        """The density."""
        with np.errstate(over="ignore"):
            return np.exp(self.logpdf(rate))

    def logpdf(self, rate: ArrayLike) -> Any:
        """The logarithm of the density, which is finite even where the density underflows."""

        def log_density(rows: Ints, rates: Floats) -> Floats:
            log_odds = scipy.special.logit(rates.clip(0, 1)).clip(-FAR, FAR)
            logs = log_total(self._posterior.mixture[rows].log_rate_densities(log_odds))
            logs = np.where(abs(logs) > FAR**0.5, logs * np.inf, logs)  # Undo the clip to ±FAR.
            return np.where((rates < 0) | (rates > 1), -np.inf, logs)

        return self._at(rate, log_density)

    def cdf(self, rate: ArrayLike) -> Any:
        """The probability that the true rate is below `rate`."""
        return self._at(rate, lambda rows, rates: self._tails(rows, rates)[0])

    def sf(self, rate: ArrayLike) -> Any:
        """The probability that the true rate is above `rate`. It keeps digits `1 - cdf` loses."""
        return self._at(rate, lambda rows, rates: self._tails(rows, rates)[1])

    def logcdf(self, rate: ArrayLike) -> Any:
        """The logarithm of `cdf`."""
        return self._at(rate, lambda rows, rates: _log_tail(*self._tails(rows, rates)))

    def logsf(self, rate: ArrayLike) -> Any:
        """The logarithm of `sf`."""
        return self._at(rate, lambda rows, rates: _log_tail(*self._tails(rows, rates)[::-1]))

    def ppf(self, probability: ArrayLike) -> Any:
        """The quantile, which is the inverse of `cdf`. It is NaN outside 0 to 1."""
        return scipy.special.expit(self._at(probability, self._quantiles))

    def isf(self, probability: ArrayLike) -> Any:
        """The inverse of `sf`."""
        mirrored = self._at(probability, lambda *at: self._quantiles(*at, is_mirrored=True))
        return scipy.special.expit(-mirrored)

    def interval(self, confidence: ArrayLike = 0.95) -> tuple[Any, Any]:
        """The two ends of the equal-tailed range that holds this much probability."""
        level = np.asarray(confidence, float)
        if ((level < 0) | (level > 1)).any():
            raise UsageError(f"An interval's level is from 0 to 1, and not {level}.")
        return self.ppf((1 - level) / 2), self.isf((1 - level) / 2)

    def support(self) -> tuple[Any, Any]:
        """The lowest and the highest possible rate."""
        return np.zeros(self._shape)[()], np.ones(self._shape)[()]

    def mean(self) -> Any:
        """The expected rate."""
        return self._measure("mean")

    def median(self) -> Any:
        """The rate that is as likely too high as too low."""
        return self.ppf(0.5)

    def var(self) -> Any:
        """The variance."""
        return self._measure("variance")

    def std(self) -> Any:
        """The standard deviation."""
        return self._measure("se")

    def moment(self, order: int) -> Any:
        """The expected value of the rate to this power."""
        if order < 0 or order % 1:
            raise UsageError(f"A moment's order is a whole number from 0 up, and not {order}.")
        posterior = self._posterior
        terms = posterior.weight
        for step in range(int(order)):
            terms = terms * (posterior.alpha + step) / (posterior.alpha + posterior.beta + step)
        return self._shaped(terms.sum(axis=0))

    def stats(self, moments: str = "mv") -> Any:
        """The mean (m), variance (v), skew (s) and excess kurtosis (k), as `moments` chooses."""
        third, fourth = map(self._shaped, summaries.central_moments(self._posterior))
        variance = self.var()
        every = self.mean(), variance, third / variance**1.5, fourth / variance**2 - 3
        chosen = [value for letter, value in zip("mvsk", every, strict=True) if letter in moments]
        return chosen[0] if len(chosen) == 1 else tuple(chosen)

    def entropy(self) -> Any:
        """The differential entropy, in nats."""
        return self._shaped(summaries.entropy(self._posterior.mixture))

    def expect(
        self,
        func: Callable[[float], float] | None = None,
        lb: float | None = None,
        ub: float | None = None,
        conditional: bool = False,
    ) -> Any:
        """The integral of `func` times the density from `lb` to `ub`, by default the mean.

        With `conditional`, it is the expected value given that the rate is in that range.
        """
        ends = scipy.special.logit(np.clip([lb or 0, 1 if ub is None else ub], 0, 1))
        values = []
        for row in range(len(self._posterior)):
            mixture = self._posterior.mixture[np.array([row])]
            mass = summaries.integral(mixture, lambda _: 1, *ends) if conditional else 1
            values.append(
                summaries.integral(mixture, func or float, *ends) / mass if mass else np.nan
            )
        return self._shaped(np.array(values))

    def rvs(
        self,
        size: int | tuple[int, ...] | None = None,
        random_state: int | np.random.Generator | None = None,
    ) -> Any:
        """Random draws of the rate. The same `random_state` gives the same draws."""
        random, posterior = np.random.default_rng(random_state), self._posterior
        try:
            rows = np.broadcast_to(self._rows(), self._shape if size is None else size)
        except ValueError:
            raise UsageError(
                f"A size of {size} doesn't fit counts of shape {self._shape}."
            ) from None
        bounds = posterior.weight.cumsum(axis=0)[:, rows]
        component = (random.random(rows.shape) >= bounds[:-1] / bounds[-1]).sum(axis=0)
        return random.beta(posterior.alpha[component, rows], posterior.beta[component, rows])

    def _rows(self) -> Ints:
        return np.arange(len(self._posterior)).reshape(self._shape)

    def _shaped(self, values: Floats) -> Any:
        """Reshapes one value per posterior to the counts' shape, which may be a scalar."""
        return values.reshape(self._shape)[()]

    def _measure(self, name: str) -> Any:
        is_empty = not len(self._posterior)
        return self._shaped(np.empty(0) if is_empty else evaluate(Measure(name), self._posterior))

    def _at(self, points: ArrayLike, function: Callable[[Ints, Floats], Floats]) -> Any:
        """Broadcasts the points against the posteriors, and calls `function` on the flat pairs."""
        rows, values = np.broadcast_arrays(self._rows(), np.asarray(points, float))
        if not values.size:
            return np.empty(values.shape)
        with np.errstate(all="ignore"):
            return function(rows.ravel(), values.ravel()).reshape(values.shape)[()]

    def _tails(self, rows: Ints, rates: Floats) -> Floats:
        """The probabilities below and above each rate."""
        posterior = self._posterior
        weight = posterior.weight[:, rows]
        tails = rate_tails(posterior.alpha[:, rows], posterior.beta[:, rows], rates.clip(0, 1))
        return np.array([(weight * tail).sum(axis=0) / weight.sum(axis=0) for tail in tails])

    def _quantiles(self, rows: Ints, chances: Floats, *, is_mirrored: bool = False) -> Floats:
        """The log odds of each quantile of the rate, or with `is_mirrored` of 1 minus the rate."""
        log_odds = np.select([chances == 0, chances == 1], [-np.inf, np.inf], np.nan)
        for p in np.unique(chances[(chances > 0) & (chances < 1)]):
            # A quantile is found from the nearer end, where its probability has the most digits.
            mixture, is_upper = self._posterior.mixture[rows[chances == p]], p > 0.5
            mixture = mixture.mirrored if is_mirrored != is_upper else mixture
            found = log_odds_quantile(mixture, float(min(p, 1 - p)))
            log_odds[chances == p] = -found if is_upper else found
        return log_odds


def _counts(successes: ArrayLike, failures: ArrayLike) -> Floats:
    try:
        pair = np.broadcast_arrays(np.asarray(successes, float), np.asarray(failures, float))
    except (TypeError, ValueError) as error:
        raise UsageError(f"Counts are numbers, or arrays of one shape: {error}") from None
    counts = np.array(pair)
    if (wrong := counts[~((counts >= 0) & (counts < np.inf))]).size:
        raise UsageError(f"Counts are 0 or more, and not {wrong[0]:g}.")
    return counts


def _key(spec: Spec, given: Mapping[str, object]) -> Key:
    names = spec.key_names
    if (given or spec.priors_for or spec.objectives_for) and {*given} != {*names}:
        example = dict.fromkeys(names, "…")
        raise UsageError(f"Name each of this spec's key fields, and no other: key={example}")
    return tuple(_key_text(given.get(name)) for name in names)


def _key_text(value: object) -> str | None:
    """A key's value as the engine's text, so that a key from `run`'s table can be passed in."""
    column = pl.Series([value.item() if isinstance(value, np.generic) else value])
    text: str | None = as_text(column).item()
    return text


def _log_tail(tail: Floats, other: Floats) -> Floats:
    return np.where(tail < 0.5, np.log(tail), np.log1p(-other))
