"""What is usual for a key, learnt window by window. docs/usual.md has the method.

A window's failure rate is a draw from a Beta with a *mean* and a *variance*. The variance is that
of the log odds, so it says how much the rate wanders in proportion to its size. Part of it is
*lasting*: neighbouring windows share that part, so it doesn't average out when they are summed.
Part of that in turn is *daily*, and doesn't average out even over a day.

Time is cut into *cells*, mostly hours. `learn` sums the windows of each key's open cell. When the
cell is over, `usual_cells.py` stores it, and works out what to expect in the next one with the
estimates of `usual_fit.py`. Everything works on many keys at once.
"""

from typing import NamedTuple

import numpy as np

from bbstream.bayes.arrays import Floats

CLIP = 3.5  # a rate that is more than this many standard deviations off is an outlier
_DRIFT_WEIGHT = 0.2  # the newest window's weight in the moving average `Recent.drift`
_DRIFT_VARIANCE = _DRIFT_WEIGHT / (2 - _DRIFT_WEIGHT)  # of `drift`, if windows are independent


class Usual(NamedTuple):
    """A healthy window's mean failure rate, and the variance of its log odds. Neighbouring windows
    share the `lasting` part of that variance, and a whole day shares the `daily` part."""

    mean: float
    variance: float
    lasting: float
    daily: float


def shapes(mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
    """Beta shapes (successes, failures) for a mean failure rate and a variance of its log odds."""
    return 1 / (variance * mean), 1 / (variance * (1 - mean))


class Counts(NamedTuple):
    """Sums over the windows in one cell of time, which is usually an hour."""

    successes: Floats
    failures: Floats
    squares: Floats  # the sum of each window's failures² / trials


class Residuals(NamedTuple):
    """Sums over windows, from which `usual_fit.spread` estimates how much a key's rate varies.

    Each window gives an estimate of the variance, from how far it was from the expected rate. Each
    pair of neighbouring windows gives an estimate of the part of the variance that they share.
    """

    windows: Floats
    weight: Floats  # the windows' total weight. A window with few events weighs less than 1
    excess: Floats  # the sum of each window's estimate of the variance, times its weight
    precision: Floats  # the pairs' total weight, which is 1 / variance of each pair's estimate
    covariance: Floats  # the sum of each pair's estimate, times its weight


class Recent(NamedTuple):
    """A key's latest windows. A window's residual is its failures less those expected."""

    run: Floats  # 1 or -1 while the windows are far above or below the mean, or else 0
    drift: Floats  # the running mean of the windows' residuals, in standard deviations
    gap: Floats  # the last window's failure rate less the expected one, in log odds
    precision: Floats  # 1 / the variance of `gap`


def learn(
    successes: Floats, failures: Floats, mean: Floats, variance: Floats, recent: Recent
) -> tuple[Counts, Residuals, Recent]:
    """What each window adds to the sums of its cell (its hour), in arrays of [window, key].

    A `mean` of 0 marks a key with no history yet. An incident must not inflate the variance, so an
    outlying window is clipped, and the rest of the incident is left out. A busy key's incident
    shows as a run of outliers. A quiet key's has no outliers, but shows as a large `drift`.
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

    # Windows are handled in order, since each needs the `Recent` values from the window before.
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
    # A window weighs less if the rate's Beta is skewed, as most draws then understate its variance.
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
    """How far a window's failures may be from the expected count, on this `side` (1 or -1), before
    it is an outlier. This uses the arcsine scale, where even a small count is close to normal."""
    reach = (CLIP * np.sqrt(inflation) / 2 + 0.3) / np.sqrt(trials)
    angle = np.clip(np.arcsin(np.sqrt(mean)) + side * reach, 0, np.pi / 2)
    return np.asarray(trials * (np.sin(angle) ** 2 - mean))
