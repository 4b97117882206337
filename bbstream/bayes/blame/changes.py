"""The likelihood of a set of cells under each change that they might share."""

import math
from typing import NamedTuple, Self

import numpy as np
import scipy

from bbstream.bayes.arrays import Bools, Floats, Ints, chunks
from bbstream.bayes.blame.cells import pooled_rate, with_odds

_STEP = 0.2  # the spacing, in log odds, of the grid of sizes of change that are tried
# A slice's failure odds must rise this many steps (1.5-fold), and this many more than other cells'.
_LEAST_STEPS = 2
# The standard deviations that are tried, in log odds, for how a change differs between cells.
_UNEVENNESS = np.array([0, 0.3, 0.6])
_LARGE = 1.5  # For a change in log odds below this, `_UNEVENNESS` shrinks in proportion.
_KINDS = 2
_MOST_EVENTS = 1e9  # A cell's counts are scaled down to this, as more adds only rounding error.


class Change(NamedTuple):
    """One possible change in the failure rate, as indexes into a log likelihood from `Changes`."""

    unevenness: int
    kind: int
    step: int

    @classmethod
    def likeliest(cls, logs: Floats, step: int) -> Self:
        return cls(*divmod(int(logs[..., step].argmax()), _KINDS), step)


class Changes:
    """Log likelihoods on a grid of changes, by unevenness between cells, by kind and by size.

    One kind multiplies each cell's odds of failure. The other fails a share of the events that
    would have succeeded. Sizes are steps in the log odds of the cells' pooled rate.
    """

    def __init__(self, n: Floats, failures: Floats, rate: Floats, spread: Floats) -> None:
        usual = (n * rate).sum() / (n * (1 - rate)).sum()
        seen = pooled_rate(n.sum(), failures.sum())
        # The grid of sizes runs from well under both the seen and the usual rate, up to nearly 1.
        lowest = min(-4, math.log(seen / (1 - seen) / usual) - 1)
        highest = max(5, math.log(200 / usual))
        self._steps: Ints = np.arange(int(lowest / _STEP), int(highest / _STEP) + 1)
        self.sizes: Floats = self._steps.astype(float) * _STEP
        self.none = int(-self._steps[0])  # the index in `sizes` of a change of 0
        self.no_change = Change(0, 0, self.none)
        self.spreads = (_UNEVENNESS[:, None] * np.minimum(np.abs(self.sizes) / _LARGE, 1)) ** 2
        factor = np.exp(self.sizes)
        self._failing = failing = np.maximum(usual * (factor - 1) / (1 + usual * factor), 0)

        # Cells with the same counts and nearly the same past are computed once.
        self._indexes = np.flatnonzero(n > 0)
        rounded = np.round(scipy.special.logit(rate) / 0.02), np.round(np.log(spread) / 0.1)
        first, self._group = _distinct([each[self._indexes] for each in (n, failures, *rounded)])
        self._logs = np.empty((len(first), len(_UNEVENNESS), _KINDS, len(factor)))
        for rows in chunks(len(first), self._logs[0].size):
            at = self._indexes[first[rows], None, None, None]
            multiplied = with_odds(rate[at], factor)
            added = np.where(self._steps > 0, rate[at] + failing * (1 - rate[at]), multiplied)
            mean = np.concatenate([multiplied, np.minimum(added, 1 - 1e-12)], axis=2)
            total = spread[at] + self.spreads[:, None]
            alpha, beta = 1 / (total * (1 - mean)), 1 / (total * mean)
            scale = np.minimum(1, _MOST_EVENTS / n[at])
            failed, passed = failures[at] * scale, (n[at] - failures[at]) * scale
            self._logs[rows] = scipy.special.betaln(alpha + failed, beta + passed)
            self._logs[rows] -= scipy.special.betaln(alpha, beta)

    def applied(self, change: Change, rate: Floats) -> Floats:
        """What each failure rate in `rate` becomes after the `change`."""
        if change.kind and change.step > self.none:
            added: Floats = rate + self._failing[change.step] * (1 - rate)
            return added
        return with_odds(rate, np.exp(self.sizes[change.step]))

    def of(self, cells: Bools) -> Floats:
        counts = np.bincount(self._group[cells[self._indexes]], minlength=len(self._logs))
        logs: Floats = np.einsum("c,cuks->uks", counts.astype(float), self._logs)
        return logs

    def by_step(self, logs: Floats) -> Floats:
        """The log likelihood of each size of change, averaged over its unevenness and its kind."""
        flat = logs.reshape(*logs.shape[:-3], -1, len(self._steps))
        return log_sum(flat, axis=-2) - math.log(flat.shape[-2])

    def background(self, logs: Floats, has_past: bool) -> Floats:
        """The log evidence for each size of a change that all cells share. With `has_past`, half of
        the prior is on a change of 0."""
        prior = 0.5 / len(self._steps) + 0.5 * (self._steps == 0) * has_past
        evidence: Floats = self.by_step(logs) + np.log(prior)
        return evidence

    def rise(self, logs: Floats, has_past: bool) -> Floats:
        """For each size of change elsewhere, the log evidence that `logs`' cells rose by more."""
        at_least = np.logaddexp.accumulate(self.by_step(logs)[..., ::-1], axis=-1)[..., ::-1]
        floor = np.maximum(self._steps, 0) if has_past else self._steps
        start = floor - self._steps[0] + _LEAST_STEPS
        evidence = at_least[..., np.minimum(start, len(self._steps) - 1)]
        evidence -= math.log(np.count_nonzero(self._steps > 0))
        return np.where(start < len(self._steps), evidence, -np.inf)


def _distinct(columns: list[Floats]) -> tuple[Ints, Ints]:
    """Groups equal rows. Returns the index of one row from each group, and each row's group."""
    order = np.lexsort(columns)
    is_first = np.ones(len(order), bool)
    is_first[1:] = np.any([np.diff(column[order]) != 0 for column in columns], axis=0)
    group = np.empty(len(order), np.intp)
    group[order] = np.cumsum(is_first) - 1
    return order[is_first], group


def log_sum(logs: Floats, axis: int = -1) -> Floats:
    summed: Floats = np.logaddexp.reduce(logs, axis=axis)
    return summed
