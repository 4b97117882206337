"""Tails and ranges of the beta-binomial: the count of an outcome in n trials, when its rate is a
draw from Beta(a, b). Each row has its own n, a and b, and the cost is bounded however large n is.
"""

from collections.abc import Iterator
from itertools import chain, pairwise, repeat

import numpy as np
import scipy
from numpy.polynomial.hermite_e import hermegauss

from bbstream.bayes.arrays import Floats
from bbstream.bayes.posterior import log_evidences
from bbstream.bayes.saddle import beta_peak, binomial_deviance

_FEW = 400  # up to this count, a tail is found by adding each count's chance, not by an integral
_TINY = 1e-7  # a smaller tail would lose too many digits if computed as 1 minus the other tail
_NEGLIGIBLE = 1e-15
_LOG_OF_ZERO = -800  # treat a lower log chance as 0: even 1e15 such terms sum to a float of 0
_MANY_ROWS = 150
_NODES, _WEIGHTS = hermegauss(16)


def at_least(k: Floats, n: Floats, a: Floats, b: Floats) -> Floats:
    """The chance of a count of k or more."""
    chance = np.ones(len(k))
    with np.errstate(all="ignore"):
        is_high = k * (a + b) > n * a
        is_low = ~is_high & (k > 0)
        chance[is_high] = _upper_tail(*np.array([k, n, a, b])[:, is_high])
        chance[is_low] -= _upper_tail(*np.array([n - k + 1, n, b, a])[:, is_low])
    return np.clip(chance, 0, 1)


def central_range(n: Floats, a: Floats, b: Floats, tail: float) -> Floats:
    """The lowest and the highest count, such that at most `tail` lies beyond each."""
    is_mirrored = a > b
    a, b = np.minimum(a, b), np.maximum(a, b)
    mean = a / (a + b)
    inflation = (a + b + n) / (a + b + 1)
    is_few = n * mean + 3 * np.sqrt(n * mean * (1 - mean) * inflation) <= _FEW
    ends, columns = np.empty((len(n), 2)), np.array([n, a, b])
    with np.errstate(all="ignore"):
        ends[is_few] = _range_by_sums(columns[:, is_few], tail)
        ends[~is_few] = _range_by_moments(columns[:, ~is_few], tail)
    return np.where(is_mirrored[:, None], n[:, None] - ends[:, ::-1], ends)


def _upper_tail(k: Floats, n: Floats, a: Floats, b: Floats) -> Floats:
    """`at_least`, for counts above the mean."""
    if not len(k):
        return k
    log_first, tail = log_evidences(a, b, k, n - k), np.zeros(len(k))
    first = np.exp(log_first)
    upward = (n - k <= _FEW) | ((k <= _FEW) & (first < _TINY))
    downward = ~upward & (k <= _FEW)
    many = ~upward & ~downward & (log_first > _LOG_OF_ZERO)
    tail[upward] = first[upward] * (1 + _later_terms(*np.array([k, n, a, b])[:, upward]))
    tail[downward] = 1 - first[downward] * _later_terms(*np.array([n - k, n, b, a])[:, downward])
    if many.any():
        tail[many] = _integrated(*np.array([k, n - k + 1, a, b])[:, many])
    return tail


def _blocks() -> Iterator[Floats]:
    """Yield 0…n-1 for each block of n terms to sum. Blocks start short, as most sums end early."""
    return (np.arange(size, dtype=float)[:, None] for size in chain((8, 16, 32), repeat(64)))


def _next_terms(term: Floats, k: Floats, n: Floats, a: Floats, b: Floats, steps: Floats) -> Floats:
    """The chances of the counts k + 1, k + 2, …, given k's chance `term`. Past n they are 0.

    The result is indexed by step and then by row.
    """
    count = k + steps
    left = np.maximum(n - count, 0)
    ratios = left * (a + count) / ((count + 1) * (b + np.maximum(left - 1, 0)))
    ratios[0] *= term
    return _running(np.multiply, ratios)


def _running(operation: np.ufunc, values: Floats) -> Floats:
    """Accumulate along the first axis, in place. For many rows, a loop is much quicker than
    `accumulate`, which takes one row at a time. Both give the same digits."""
    if values.shape[1] < _MANY_ROWS:
        return operation.accumulate(values, out=values)
    for before, own in pairwise(values):
        operation(before, own, out=own)
    return values


def _later_terms(k: Floats, n: Floats, a: Floats, b: Floats) -> Floats:
    """The chance of more than k, as a multiple of the chance of k."""
    sums, rows, term = np.zeros(len(k)), np.arange(len(k)), np.ones(len(k))
    for steps in _blocks():
        if not len(rows):
            break
        terms = _next_terms(term, k, n, a, b, steps)
        term = terms[-1].copy()
        sums[rows] += _running(np.add, terms)[-1]
        go_on = np.flatnonzero(term > _NEGLIGIBLE * sums[rows])
        rows = rows[go_on]
        term, k, n, a, b = (x[go_on] for x in (term, k + len(steps), n, a, b))
    return sums


def _integrated(c: Floats, d: Floats, a: Floats, b: Floats) -> Floats:
    """P(Beta(c, d) < Beta(a, b)), which is the chance of a count of c or more in c + d - 1 trials.

    The narrower Beta's density times the other's tail is integrated over the log odds. Here c and d
    are large, so the product is close to a normal curve around the pooled rate.
    """
    is_swapped = 1 / a + 1 / b < 1 / c + 1 / d
    c, d, a, b = np.where(is_swapped, [b, a, d, c], [c, d, a, b])[..., None]
    width = np.sqrt(1 / (c + a / 2) + 1 / (d + b / 2))
    t = np.log((a + c) / (b + d)) + width * _NODES
    rate, rest = scipy.special.expit(t), scipy.special.expit(-t)
    misfit = binomial_deviance(c, d, rate, rest, c * rest - d * rate)
    density = np.exp(beta_peak(c, d) - misfit + _NODES**2 / 2)
    terms = width * _WEIGHTS * density * scipy.special.betainc(b, a, rest)
    return np.asarray(terms.cumsum(axis=1)[:, -1])


def _range_by_sums(columns: Floats, tail: float) -> Floats:
    n, a, b = columns
    k, rows = np.zeros(len(n)), np.arange(len(n))
    term = passed = np.exp(log_evidences(a, b, k, n))
    levels = np.array([tail, 1 - tail])
    ends = (passed[:, None] < levels).astype(float)
    for steps in _blocks():
        go_on = np.flatnonzero((passed < levels[1]) & (k < n))
        rows = rows[go_on]
        term, passed, k, n, a, b = (x[go_on] for x in (term, passed, k, n, a, b))
        if not len(rows):
            break
        terms = _next_terms(term, k, n, a, b, steps)
        term = terms[-1].copy()
        running = passed + _running(np.add, terms)
        for side, level in enumerate(levels):
            ends[rows, side] += (running < level).sum(axis=0, dtype=np.uint8)
        passed, k = running[-1], k + len(steps)
    return ends


def _range_by_moments(columns: Floats, tail: float) -> Floats:
    """`central_range` for large counts. It fits a Beta to the mean and variance of count / n."""
    n, a, b = columns[..., None]
    scale = (n - 1) / (a + b + n)
    return np.asarray(np.rint(n * scipy.special.betaincinv(a * scale, b * scale, [tail, 1 - tail])))
