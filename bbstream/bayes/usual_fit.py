"""The estimates behind `usual`, each on arrays with a row for each key.

A mean is a pool of counts that leaves out whatever is far from their median, so incidents don't
move it. Sums run along the last axis, so that a key's digits don't depend on other keys.
"""

import math
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from bbstream.bayes.arrays import Bools, Floats
from bbstream.bayes.usual import CLIP, Counts, Residuals

_OUTLYING = 7  # one window may add this many variances before its row of cells is an outlier
_CAUTION = 1.5  # standard errors that are added to an estimated variance
_LASTING_PRIOR, _LASTING_PRECISION = 0.04, 50.0  # a prior, as sparse keys show too little
_WEEKDAY_ODDS, _WEEKDAY_VARIANCE = 0.1, 1.0  # prior odds that a weekday differs; its gap's variance
_NORMAL_MEDIAN_SQUARE = 0.455


def row_sums(values: NDArray[Any]) -> NDArray[Any]:
    """Each row's sum. On short rows, `einsum` is several times quicker than `sum`."""
    if values.dtype == bool:
        return row_sums(values.view(np.uint8)).astype(np.intp)  # rows are under 256 long
    return np.asarray(np.einsum("ij->i", np.ascontiguousarray(values)))


def median(values: Floats, is_present: Bools, *, is_low: bool = False) -> Floats:
    """The upper or the lower middle of the values that are present in each row, or 0."""
    ordered, count = np.where(is_present, values, np.inf), row_sums(is_present)
    ordered.sort(axis=1)
    middles = ordered.take(np.arange(len(count)) * values.shape[1] + (count - is_low) // 2)
    return np.where(count > 0, middles, 0)


def inliers(successes: Floats, failures: Floats) -> Bools:
    """Which of each row's counts are near the row's median, allowing for its scatter and chance."""
    trials = successes + failures
    # Anscombe's transform of a rate has a variance of about 1 / (4 trials + 2) at any rate.
    angle, is_present = np.arcsin(np.sqrt((failures + 0.375) / (trials + 0.75))), trials > 0
    squares = (angle - median(angle, is_present, is_low=True)[:, None]) ** 2
    chance = 1 / (4 * trials + 2)
    is_near = ~is_present | (squares <= CLIP**2 * chance)
    # Only a row with a count that chance can't explain needs its scatter.
    rows = np.flatnonzero(row_sums(is_near) < is_near.shape[1])
    squares, chance = squares.take(rows, axis=0), chance.take(rows, axis=0)
    scatter = median(squares, is_present.take(rows, axis=0)) / _NORMAL_MEDIAN_SQUARE
    is_near[rows] |= squares <= CLIP**2 * (scatter[:, None] + chance)
    return is_near


def pooled(successes: Floats, failures: Floats) -> tuple[Floats, Floats]:
    """Each row's successes and failures, without its outliers."""
    is_kept = inliers(successes, failures)
    return row_sums(successes * is_kept), row_sums(failures * is_kept)


def slot_mean(
    successes: Floats, failures: Floats, is_known: Bools, slot: int
) -> tuple[Floats, Floats, Floats]:
    """The slot's failure rate, and two variances of its log odds that come from having few events:
    the one that all slots share, and its own.

    The slot is drawn towards the key's level, the more so the less the slots differ beyond chance.
    """
    good, bad = pooled(successes, failures)
    level = (bad + 0.5) / (good + bad + 1)
    doubt = 1 / (bad + 0.5) + 1 / (good + 0.5)
    if successes.shape[1] == 1:
        return level, doubt, np.zeros(len(level))
    trials, failures = (successes + failures) * is_known, failures * is_known
    squares = row_sums((failures - trials * level[:, None]) ** 2 / np.maximum(trials, 1))
    beyond = squares / (level * (1 - level)) - row_sums(is_known)
    strength = np.maximum(row_sums(trials), 1) / np.maximum(beyond, 1e-9) + 1
    mean = (failures[:, slot] + strength * level) / (trials[:, slot] + strength)
    own_doubt = 1 / ((trials[:, slot] + strength) * mean * (1 - mean) + 0.5)
    return mean, doubt, own_doubt


def weekday_mean(
    successes: Floats, failures: Floats, mean: Floats, variance: Floats
) -> tuple[Floats, Floats]:
    """The mean, moved towards the same weekday's cells by the chance that the weekday differs, and
    the variance that the move adds.

    The weekday's gap is the median of its cells' log odds ratios and 0. So two cells must agree,
    and last week's incident is not expected again.
    """
    trials = successes + failures
    bad, good, is_present = trials * mean[:, None], trials * (1 - mean[:, None]), trials > 0
    gaps = np.log((failures + 0.5) / (bad + 0.5) * (good + 0.5) / (successes + 0.5))
    votes = np.column_stack([gaps, np.zeros(len(mean))])
    is_cast = np.column_stack([is_present, np.ones(len(mean), bool)])
    gap = np.clip(0, median(votes, is_cast, is_low=True), median(votes, is_cast))
    noise = variance + median(2 / (failures + bad + 1) + 2 / (successes + good + 1), is_present)
    error = noise / np.maximum(row_sums(is_present), 1)
    trust = _WEEKDAY_VARIANCE / (_WEEKDAY_VARIANCE + error)
    evidence = (np.log(error / (_WEEKDAY_VARIANCE + error)) + trust * gap**2 / error) / 2
    chance = scipy.special.expit(evidence + math.log(_WEEKDAY_ODDS))
    moved = scipy.special.expit(scipy.special.logit(mean) + chance * trust * gap)
    return moved, chance * trust * (noise + (1 - chance) * trust * gap**2)


def spread(rows: Residuals, binomial: Floats) -> tuple[Floats, Floats]:
    """The variance that the residuals show, and its lasting part. Both err on the high side.

    `binomial` is the variance of a typical window's count, if its events were independent. The
    prior is worth one window, and says that failures come in clumps which double that.
    """

    def estimate(is_counted: Bools) -> tuple[Floats, Floats]:
        windows = row_sums(rows.weight * is_counted) + 1
        excess = np.maximum(row_sums(rows.excess * is_counted), 0)
        return (excess + 1 / np.maximum(binomial, 1e-100)) / windows, windows

    # One row that stands out from the rest is an incident. Any others are the key's habit.
    room = 2 * rows.weight + _OUTLYING
    is_other = _all_but_largest(rows.excess / room)
    is_healthy = is_other | (rows.excess <= estimate(is_other)[0][:, None] * room)
    variance, windows = estimate(is_healthy)
    caution = 1 + _CAUTION * np.sqrt(2 / windows)

    # Also skip the row with the most covariance: a quiet key's incident may show only there.
    is_healthy &= _all_but_largest(rows.covariance)
    precision = row_sums(rows.precision * is_healthy) + _LASTING_PRECISION
    covariance = np.maximum(row_sums(rows.covariance * is_healthy), 0)
    lasting = (covariance + _LASTING_PRIOR * _LASTING_PRECISION) / precision
    lasting = lasting * caution + 1 / np.sqrt(precision)
    return variance * caution, np.minimum(lasting, variance * caution)


def daily_spread(successes: Floats, failures: Floats) -> Floats:
    """A generous bound on the variance among whole days. A few days say little of a far tail."""
    trials = successes + failures
    whole, freedom = row_sums(trials), row_sums(trials > 0) - 1
    rate = (row_sums(failures) + 0.5) / (whole + 1)
    unit = rate * (1 - rate)
    squares = row_sums((failures - trials * rate[:, None]) ** 2 / np.maximum(trials, 1)) / unit
    beyond = 3 * np.maximum(squares - freedom, 0) + 2 * np.sqrt(2 * np.maximum(freedom, 0))
    return np.where(freedom >= 3, beyond / (np.maximum(whole, 1) * unit), np.inf)


def burst(counts: Counts, windows: Floats) -> Floats:
    """The variance among the windows of one cell, as far as it is surely more than chance."""
    trials, freedom = counts.successes + counts.failures, np.maximum(windows - 1, 0)
    rate = counts.failures / np.maximum(trials, 1)
    unit = np.maximum(rate * (1 - rate), 1e-100)
    beyond = (counts.squares - rate * counts.failures) / unit - freedom - 3 * np.sqrt(2 * freedom)
    variance = beyond / (np.maximum(trials - windows, 1) * unit)
    return np.where((freedom > 0) & (unit > 1e-100), np.maximum(variance, 0), 0)


def _all_but_largest(values: Floats) -> Bools:
    return np.asarray(np.arange(values.shape[1]) != values.argmax(axis=1)[:, None])
