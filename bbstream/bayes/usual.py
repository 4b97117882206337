"""What is usual for a key, learnt window by window. docs/usual.md has the method.

A window's failure rate is a draw from a Beta with a *mean* and a *variance*. The variance is that
of the log odds, so it says how much the rate wanders in proportion to its size. Part of it is
*lasting*: neighbouring windows share that part, so it doesn't average out when they are summed.
Part of that in turn is *daily*, and doesn't average out even over a day.

Time is cut into *cells*, mostly hours. `learn` sums the windows of each key's open cell. When the
cell is over, `usual_cells.py` stores it, and works out what to expect in the next one with the
estimates of `usual_fit.py`. All of it is on arrays across keys.
"""

from typing import NamedTuple

import numpy as np

from bbstream.bayes.arrays import Floats

CLIP = 3.5  # standard deviations, beyond which a window or a cell is an outlier
_DRIFT_WEIGHT = 0.2  # the newest window's weight in the running mean of the residuals
_DRIFT_VARIANCE = _DRIFT_WEIGHT / (2 - _DRIFT_WEIGHT)  # of that mean, for independent residuals


class Usual(NamedTuple):
    """The Beta that a healthy window's failure rate is drawn from, and its variance's parts."""

    mean: float
    variance: float
    lasting: float
    daily: float


def shapes(mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
    """The Beta's shapes for successes and for failures."""
    return 1 / (variance * mean), 1 / (variance * (1 - mean))


class Counts(NamedTuple):
    """Sums over the windows of a cell."""

    successes: Floats
    failures: Floats
    squares: Floats  # the sum of each window's failures² / trials


class Residuals(NamedTuple):
    """Sums over windows of how far each was from the mean that was expected of it."""

    windows: Floats
    weight: Floats  # how many windows they are worth, since a small one shows little of the spread
    excess: Floats  # the sum of each window's estimate of the variance, times its weight
    precision: Floats  # the summed precision of each neighbouring pair's lasting variance
    covariance: Floats  # the sum of those pairs' estimates, each times its precision


class Recent(NamedTuple):
    """What is remembered of a key's last windows."""

    run: Floats  # 1 or -1 while the windows are far above or below the mean, or else 0
    drift: Floats  # the running mean of the windows' residuals, in standard deviations
    gap: Floats  # the last window's residual, in log odds
    precision: Floats  # one over the variance of that gap


def learn(
    successes: Floats, failures: Floats, mean: Floats, variance: Floats, recent: Recent
) -> tuple[Counts, Residuals, Recent]:
    """What each window adds to its cell's sums. The counts and the sums go by window and key.

    A key with a mean of 0 has no past to be compared with. An incident counts as one clipped
    window, however long it lasts: with much traffic its windows are a run of outliers, and with
    little, none is an outlier but the residuals drift.
    """
    has_trials = successes + failures > 0
    is_compared, trials = has_trials & (mean > 0), np.maximum(successes + failures, 1)
    mean = np.where(mean > 0, mean, 0.5)
    unit = mean * (1 - mean)
    binomial = trials * unit
    per_variance = binomial * (trials - 1) * unit / (1 + unit * variance)
    total = binomial + per_variance * variance
    residual, share = failures - trials * mean, 1 - binomial / total
    side = np.sign(residual) * (residual**2 > 4 * total)  # 0 unless the window is far out
    furthest = _furthest(trials, mean, total / binomial, side)
    is_outlier = (side != 0) & (abs(residual) > abs(furthest))
    residual = np.where(is_outlier, furthest, residual)
    gap, precision = residual / binomial, binomial**2 / total

    # Loop over the windows, since each depends on the `Recent` that the one before it left.
    own = np.stack(
        [side * is_outlier, _DRIFT_WEIGHT * residual / np.sqrt(total), gap, precision], 1
    )
    before, now = np.empty_like(own), np.array(recent)
    for window, (run, drift, *_) in enumerate(own):
        before[window] = now
        run += now[0] * ((side[window] == now[0]) & (run == 0))
        drift += (1 - _DRIFT_WEIGHT) * now[1]
        np.copyto(now, own[window], where=is_compared[window])
    last = Recent(*before.swapaxes(0, 1))

    is_drifting = last.drift**2 > 9 * (share + (1 - share) * _DRIFT_VARIANCE)
    is_counted = is_compared & ~is_drifting & ((side == 0) | (side != last.run))
    # If the Beta is skewed, most of its windows say little of its variance.
    weight = is_counted * share**2 / (1 + 3 * variance * (1 - 4 * unit))
    beyond_chance = residual * (residual - 1 + 2 * mean) - binomial
    excess = weight * beyond_chance / np.where(trials > 1, per_variance, 1)
    pair = is_counted * precision * last.precision
    return (
        Counts(successes, failures, failures**2 / trials),
        Residuals(has_trials.astype(float), weight, excess, pair, pair * gap * last.gap),
        Recent(*now),
    )


def _furthest(trials: Floats, mean: Floats, inflation: Floats, side: Floats) -> Floats:
    """The residual beyond which a window is an outlier. It is found on the arcsine scale, where a
    count is close to normal even if it is small."""
    reach = (CLIP * np.sqrt(inflation) / 2 + 0.3) / np.sqrt(trials)
    angle = np.clip(np.arcsin(np.sqrt(mean)) + side * reach, 0, np.pi / 2)
    return np.asarray(trials * (np.sin(angle) ** 2 - mean))
