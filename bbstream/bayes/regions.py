"""Sets of rates at which a curve is above some height: the density for `hdi`, and the likelihood
for `anytime`.

`hdi` is the region of Hyndman, "Computing and Graphing Highest Density Regions" (1996). `anytime`
is the prior-posterior ratio confidence sequence of Waudby-Smith and Ramdas, "Confidence sequences
for sampling without replacement" (2020), whose guarantee is Ville's inequality.
"""

from dataclasses import replace

import numpy as np
import scipy

from bbstream.bayes.arrays import Floats, Ints, chunks, ragged, total
from bbstream.bayes.evidence import regret
from bbstream.bayes.mixture import FAR, Mixture, log_bump
from bbstream.bayes.modes import Landscape, is_flat
from bbstream.bayes.posterior import Posterior
from bbstream.bayes.roots import solve


def anytime(posterior: Posterior, level: float) -> Floats:
    successes, failures = posterior.counts
    drop = regret(posterior) - np.log1p(-level)
    low = _lowest_likely(successes, failures, drop)
    high = -_lowest_likely(failures, successes, drop)
    return scipy.special.expit(np.stack([low, high], axis=1))


def _lowest_likely(successes: Floats, failures: Floats, drop: Floats) -> Floats:
    """The lowest log odds at which the log likelihood is within `drop` of its highest."""
    log_rate = -drop / successes
    lowest = np.where(successes > 0, log_rate - np.log(-np.expm1(log_rate)), -np.inf)
    mixed = (successes > 0) & (failures > 0)
    wins, losses, drop = successes[mixed], failures[mixed], drop[mixed]

    def residual(t: Floats, rows: Ints) -> tuple[Floats, Floats]:
        slope = wins[rows] * scipy.special.expit(-t) - losses[rows] * scipy.special.expit(t)
        return log_bump(wins[rows], losses[rows], t) + drop[rows], slope

    best, width = np.log(wins / losses), np.sqrt(1 / wins + 1 / losses)
    start = best - np.minimum(width, 10) * np.sqrt(2 * drop)
    lowest[mixed] = solve(residual, (-FAR, best), start, 1e-7 * np.minimum(width, 1))
    return lowest


def hdi(posterior: Posterior, level: float) -> Floats:
    """The highest-density region: lower a threshold until the rates above it hold `level`."""
    flat = is_flat(posterior.landscape.turns[1])
    # If the density is flat, any region of the right size will do, so take the central one.
    owners = [np.repeat(np.flatnonzero(flat), 2)]
    ends = [np.tile([(1 - level) / 2, (1 + level) / 2], flat.sum())]
    uneven = np.flatnonzero(~flat)
    for chunk in chunks(len(uneven), 4 * len(posterior.components) ** 2):
        rows, t = _LevelSets(posterior.landscape[uneven[chunk]]).ends(level)
        owners.append(uneven[chunk][rows])
        ends.append(scipy.special.expit(t))
    table = ragged(np.concatenate(owners), np.concatenate(ends), len(posterior), np.nan)
    return table.reshape(len(posterior), -1, 2)


class _LevelSets:
    """Finds where densities cross a threshold.

    Each density is cut at its peaks and valleys. A segment between two cuts only rises or only
    falls, so it crosses once at most.
    """

    def __init__(self, landscape: Landscape) -> None:
        self._mixture = landscape.mixture
        self._relief = _without_constants(landscape)
        self._points, self._heights = self._relief.turns
        self._width = landscape.mixture.width.min(axis=0)
        left, right = self._points[:, :-1], self._points[:, 1:]
        width, centre = self._width[:, None], _heaviest_centre(self._mixture)[:, None]
        inner = np.where(right < FAR, right - 2 * width, np.where(left > -FAR, left, centre))
        self._last_crossings = np.where(right < FAR, inner, inner + 2 * width)

    def ends(self, level: float) -> tuple[Ints, Floats]:
        """The row and the log odds of each end of each interval in the regions that hold
        `level`."""

        def residual(threshold: Floats, rows: Ints) -> tuple[Floats, Floats]:
            mass, growth = self._mass_below(threshold, rows)
            return np.log(mass / (1 - level)), growth / mass

        lowest, highest = self._heights.min(axis=1), self._heights.max(axis=1)
        summit = np.minimum(highest, self._relief.height(_heaviest_centre(self._mixture)) + 1)
        start = summit - scipy.special.ndtri((1 - level) / 2) ** 2 / 2
        tolerance = 1e-7 * np.minimum(highest - lowest, level**2)
        threshold = solve(residual, (lowest, highest), start, tolerance)
        rows, t, _ = self._crossings(threshold, np.arange(len(start)))
        high_rows, high_ends = np.nonzero(self._heights[:, [0, -1]] > threshold[:, None])
        return np.append(rows, high_rows), np.append(t, np.where(high_ends, FAR, -FAR))

    def _mass_below(self, threshold: Floats, rows: Ints) -> tuple[Floats, Floats]:
        """The mass where the log density is under the threshold, and its derivative."""
        indexes, t, sign = self._crossings(threshold, rows)
        mixture = self._mixture[rows[indexes]]
        below, above = mixture.tails(t)
        # Each crossing adds or subtracts the mass below it. A mass near 1 is written as 1 minus the
        # upper tail, and the 1s are summed apart, so that small tails aren't rounded away.
        whole = np.bincount(indexes, sign * (below > above), len(rows))
        whole = whole + (self._heights[rows, -1] <= threshold)
        mass = whole + np.bincount(
            indexes, sign * np.where(below > above, -above, below), len(rows)
        )
        slope, _ = self._relief[rows[indexes]].derivatives(t)
        growth = np.bincount(indexes, total(mixture.densities(t)) / abs(slope), len(rows))
        return np.maximum(mass, 0), growth.astype(float)

    def _crossings(self, threshold: Floats, rows: Ints) -> tuple[Ints, Floats, Floats]:
        """For each crossing: its index in `rows`, its log odds, and 1 if it rises or else -1."""
        is_above = self._heights[rows] > threshold[:, None]
        indexes, segments = np.nonzero(is_above[:, :-1] != is_above[:, 1:])
        owners, sign = rows[indexes], np.where(is_above[indexes, segments], -1.0, 1.0)

        def residual(t: Floats, crossings: Ints) -> tuple[Floats, Floats]:
            relief = self._relief[owners[crossings]]
            depth = relief.height(t) - threshold[indexes[crossings]]
            return sign[crossings] * depth, sign[crossings] * relief.derivatives(t)[0]

        bracket = self._points[owners, segments], self._points[owners, segments + 1]
        start = self._last_crossings[owners, segments]
        t = solve(residual, bracket, start, 1e-7 * self._width[owners])
        self._last_crossings[owners, segments] = t
        return indexes, t, sign


def _without_constants(landscape: Landscape) -> Landscape:
    """Leave out uniform components. They lift the whole density, which doesn't change the `hdi`,
    and adding them would round away the other components' small tails."""
    is_constant = (landscape.rise == 0) & (landscape.fall == 0)
    log_weight = np.where(is_constant, -np.inf, landscape.mixture.log_weight)
    return replace(landscape, mixture=replace(landscape.mixture, log_weight=log_weight))


def _heaviest_centre(mixture: Mixture) -> Floats:
    heaviest = mixture.log_weight.argmax(axis=0, keepdims=True)
    return np.take_along_axis(mixture.centre, heaviest, axis=0).ravel()
