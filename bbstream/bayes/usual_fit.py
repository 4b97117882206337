"""The estimates behind `usual`, each on arrays with a row for each key.

A mean rate is computed from summed counts, leaving out those far from the median, so incidents
don't move it. Sums run along the last axis, so that a key's rounding doesn't depend on other keys.
"""

import math
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from bbstream.bayes.arrays import Bools, Floats
from bbstream.bayes.usual import CLIP, Counts, Residuals

# A day is an outlier if its windows vary over twice as much as the other days' do. This many
# variances are allowed on top, so that a single odd window is not enough.
_OUTLYING = 7
_CAUTION = 1.5  # to be safe, an estimated variance is raised by this many standard errors
# The prior mean and weight of the variance that neighbouring windows share. Quiet keys rely on it.
_LASTING_PRIOR, _LASTING_PRECISION = 0.04, 50.0
# The prior odds that a day of the week has its own rate, and the variance of its shift in log odds.
_WEEKDAY_ODDS, _WEEKDAY_VARIANCE = 0.1, 1.0
_NORMAL_MEDIAN_SQUARE = 0.455


def row_sums(values: NDArray[Any]) -> NDArray[Any]:
    """Each row's sum. On short rows, `einsum` is several times quicker than `sum`."""
    if values.dtype == bool:
        return row_sums(values.view(np.uint8)).astype(np.intp)  # rows are under 256 long
    return np.asarray(np.einsum("ij->i", np.ascontiguousarray(values)))


def median(values: Floats, is_present: Bools, *, is_low: bool = False) -> Floats:
    """The median of each row's present values, or 0. `is_low` picks the lower of two middles."""
    ordered, count = np.where(is_present, values, np.inf), row_sums(is_present)
    ordered.sort(axis=1)
    middles = ordered.take(np.arange(len(count)) * values.shape[1] + (count - is_low) // 2)
    return np.where(count > 0, middles, 0)


def inliers(successes: Floats, failures: Floats) -> Bools:
    """Which rates are near their row's median, allowing for chance and for the row's spread."""
    trials = successes + failures
    # Anscombe's transform of a rate has a variance of about 1 / (4 trials + 2) at any rate.
    angle, is_present = np.arcsin(np.sqrt((failures + 0.375) / (trials + 0.75))), trials > 0
    squares = (angle - median(angle, is_present, is_low=True)[:, None]) ** 2
    chance = 1 / (4 * trials + 2)
    is_near = ~is_present | (squares <= CLIP**2 * chance)
    # To save time, compute the spread only for rows with a rate that chance alone can't explain.
    rows = np.flatnonzero(row_sums(is_near) < is_near.shape[1])
    squares, chance = squares.take(rows, axis=0), chance.take(rows, axis=0)
    scatter = median(squares, is_present.take(rows, axis=0)) / _NORMAL_MEDIAN_SQUARE
    is_near[rows] |= squares <= CLIP**2 * (scatter[:, None] + chance)
    return is_near


def pooled(successes: Floats, failures: Floats) -> tuple[Floats, Floats]:
    """Each row's total successes and failures, leaving out entries with an outlying rate."""
    is_kept = inliers(successes, failures)
    return row_sums(successes * is_kept), row_sums(failures * is_kept)


def slot_mean(
    successes: Floats, failures: Floats, is_known: Bools, slot: int
) -> tuple[Floats, Floats, Floats]:
    """The failure rate in one `slot` (hour of the day), and two sampling variances in log odds:
    that of the key's overall rate, and that of this hour's own rate.

    The hour's rate is shrunk towards the overall rate, strongly if hours differ only by chance.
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
    """Adjust `mean` for the day of the week. Return it, and the variance that the adjustment adds.

    The counts are this hour's on the same weekday of earlier weeks. Each week suggests a shift in
    log odds. The median of those and 0 is used, so two weeks must agree, and last week's incident
    is not expected again. The shift is scaled by the chance that the weekday really differs.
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
    """The variance of a window's log odds, and the part of it that neighbouring windows share.
    Both estimates err on the high side. `rows` has each key's sums for each day.

    `binomial` is the variance of a typical window's count, if its events were independent. The
    prior is worth one window, and says that failures come in clumps which double that.
    """

    def estimate(is_counted: Bools) -> tuple[Floats, Floats]:
        windows = row_sums(rows.weight * is_counted) + 1
        excess = np.maximum(row_sums(rows.excess * is_counted), 0)
        return (excess + 1 / np.maximum(binomial, 1e-100)) / windows, windows

    # Leave out the most variable day if it stands out, as an incident. Keep all the other days.
    room = 2 * rows.weight + _OUTLYING
    is_other = _all_but_largest(rows.excess / room)
    is_healthy = is_other | (rows.excess <= estimate(is_other)[0][:, None] * room)
    variance, windows = estimate(is_healthy)
    caution = 1 + _CAUTION * np.sqrt(2 / windows)

    # Also leave out the day with the most covariance: a quiet key's incident may show only in that.
    is_healthy &= _all_but_largest(rows.covariance)
    precision = row_sums(rows.precision * is_healthy) + _LASTING_PRECISION
    covariance = np.maximum(row_sums(rows.covariance * is_healthy), 0)
    lasting = (covariance + _LASTING_PRIOR * _LASTING_PRECISION) / precision
    lasting = lasting * caution + 1 / np.sqrt(precision)
    return variance * caution, np.minimum(lasting, variance * caution)


def daily_spread(successes: Floats, failures: Floats) -> Floats:
    """An upper bound on the variance among whole days, set high as a few days may hide extremes."""
    trials = successes + failures
    whole, freedom = row_sums(trials), row_sums(trials > 0) - 1
    rate = (row_sums(failures) + 0.5) / (whole + 1)
    unit = rate * (1 - rate)
    squares = row_sums((failures - trials * rate[:, None]) ** 2 / np.maximum(trials, 1)) / unit
    beyond = 3 * np.maximum(squares - freedom, 0) + 2 * np.sqrt(2 * np.maximum(freedom, 0))
    return np.where(freedom >= 3, beyond / (np.maximum(whole, 1) * unit), np.inf)


def burst(counts: Counts, windows: Floats) -> Floats:
    """The variance among the windows of one cell (hour), less all that chance could explain."""
    trials, freedom = counts.successes + counts.failures, np.maximum(windows - 1, 0)
    rate = counts.failures / np.maximum(trials, 1)
    unit = np.maximum(rate * (1 - rate), 1e-100)
    beyond = (counts.squares - rate * counts.failures) / unit - freedom - 3 * np.sqrt(2 * freedom)
    variance = beyond / (np.maximum(trials - windows, 1) * unit)
    return np.where((freedom > 0) & (unit > 1e-100), np.maximum(variance, 0), 0)


def _all_but_largest(values: Floats) -> Bools:
    return np.asarray(np.arange(values.shape[1]) != values.argmax(axis=1)[:, None])
