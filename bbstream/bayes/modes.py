"""Finds the peaks and valleys of a density, which are its *turns*.

A mixture can peak only within about one width of some component's own peak. So the slope is sampled
at a few points around each of those, spaced by that component's width, however narrow. A *cell*
between two points is halved while it might hide a turn, and Newton's method then finds each turn.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bbstream.bayes.arrays import Bools, Floats, Ints, chunks, log_total, ragged, total
from bbstream.bayes.mixture import FAR, STRAIGHT, Mixture
from bbstream.bayes.roots import midpoint, solve

_WIDTHS_FROM_MODE = np.array([-1.2, -0.6, 0, 0.6, 1.2])[:, None, None]
_MAX_HALVINGS = 16
# Log densities closer than this are tied.
_TIE = 1e-12


@dataclass(frozen=True)
class Landscape:
    """The density of the rate, as a function of the log odds t.

    Each component is a constant times rate^rise · (1 - rate)^fall.
    """

    mixture: Mixture
    rise: Floats
    fall: Floats

    def __getitem__(self, rows: Ints) -> "Landscape":
        return Landscape(self.mixture[rows], self.rise.take(rows, 1), self.fall.take(rows, 1))

    def height(self, t: Floats) -> Floats:
        """The log density of the rate, at the log odds `t`."""
        return log_total(self.mixture.log_rate_densities(t))

    def derivatives(self, t: Floats) -> tuple[Floats, Floats]:
        """The slope and curvature of the log density. A slope within rounding error is made 0."""
        logs = self.mixture.log_rate_densities(t)
        shares = np.exp(logs - logs.max(axis=0))
        shares /= total(shares)
        rate, rest = 1 / (1 + np.exp(-t)), 1 / (1 + np.exp(t))
        slopes = self.rise * rest - self.fall * rate
        pulls = shares * slopes
        slope = total(pulls)
        bends = (slopes - slope) ** 2 - (self.rise + self.fall) * (rate * rest)
        return np.where(abs(slope) > 1e-13 * total(abs(pulls)), slope, 0), total(shares * bends)

    @cached_property
    def turns(self) -> tuple[Floats, Floats]:
        """For each row, the log odds of rate 0, of each peak and valley, and of rate 1 (repeated as
        padding). The second array has the log density at each of those points."""
        components, count = self.rise.shape
        if components == 1:
            t = np.nan_to_num(np.log(self.rise / self.fall), nan=FAR, posinf=FAR, neginf=FAR).T
        else:
            size = components**2 * len(_WIDTHS_FROM_MODE)
            found = [_turns(self[rows], rows) for rows in chunks(count, size)]
            owners, turns = zip(*found, strict=True)
            t = ragged(np.concatenate(owners), np.concatenate(turns), count, FAR)
        points = np.array([np.full(count, -FAR), *t.T, np.full(count, FAR)])
        return points.T, np.array([self.height(column) for column in points]).T


def global_mode(landscape: Landscape) -> tuple[Floats, Floats]:
    """The most probable rate and 1 minus it. NaN if the density is flat, or infinite at both 0 and
    1. An end where it is infinite is called a pole."""
    rise, fall = landscape.rise, landscape.fall
    if len(rise) == 1:
        up, down = np.maximum(total(rise), 0), np.maximum(total(fall), 0)
        rate, rest = up / (up + down), down / (up + down)
    else:
        t = _only_peak(landscape)
        unproven = np.flatnonzero(np.isnan(t))
        if len(unproven):
            t[unproven] = _highest_turn(landscape[unproven])
        rate, rest = _rate_and_rest(t)
    pole_at_0, pole_at_1 = (rise < 0).any(axis=0), (fall < 0).any(axis=0)
    has_pole, pole = pole_at_0 | pole_at_1, np.where(pole_at_0 & pole_at_1, np.nan, pole_at_1)
    return np.where(has_pole, pole, rate), np.where(has_pole, 1 - pole, rest)


def is_flat(heights: Floats) -> Bools:
    """Whether each density is flat. Its area is 1, so it is flat if it never rises above 1."""
    highest: Floats = heights.max(axis=1)
    return highest < _TIE


def _only_peak(landscape: Landscape) -> Floats:
    """The peak's log odds, for rows that provably have just one, as with ample data. Else NaN.

    Any peak or valley lies between the components' own peaks. The curvature there is the variance
    of the components' slopes, less an average of how much each bends down. A variance is at most a
    quarter of the squared range. If even that is under the least bend, the curve has one peak.
    """
    rise, fall = landscape.rise, landscape.fall
    modes = np.log(rise / fall)
    ends = np.array([modes.min(axis=0), modes.max(axis=0)])
    rate, rest = _rate_and_rest(ends)
    spread = np.ptp(rise[:, None] * rest - fall[:, None] * rate, axis=0).max(axis=0)
    bend = (rise + fall).min(axis=0) * (rate * rest).min(axis=0)
    rows = np.flatnonzero((np.minimum(rise, fall).min(axis=0) > 0) & (spread**2 < 3.9 * bend))

    def residual(t: Floats, indexes: Ints) -> tuple[Floats, Floats]:
        slope, curvature = landscape[rows[indexes]].derivatives(t)
        return -slope, -curvature

    start = total(landscape.mixture.weight * modes)[rows]
    peaks = np.full(len(bend), np.nan)
    peaks[rows] = solve(
        residual, (ends[0, rows], ends[1, rows]), start, 1e-6 / np.sqrt(1 + bend[rows])
    )
    return peaks


def _highest_turn(landscape: Landscape) -> Floats:
    points, heights = landscape.turns
    is_highest = heights >= heights.max(axis=1, keepdims=True) - _TIE
    # A valley or an end may tie with the peak beside it to within rounding. Prefer the peak.
    is_highest[:, :-1] &= heights[:, :-1] >= heights[:, 1:]
    first = points[np.arange(len(points)), is_highest.argmax(axis=1)]
    return np.where(is_flat(heights), np.nan, first)


def _turns(landscape: Landscape, labels: Ints) -> tuple[Ints, Floats]:
    """Find every peak and valley. For each, return `labels[its row]` and its log odds."""
    owners, (low, low_slope, _), (high, high_slope, _) = _crossings(landscape)
    sign = np.where(low_slope > 0, -1.0, 1.0)

    def residual(t: Floats, cells: Ints) -> tuple[Floats, Floats]:
        slope, curvature = landscape[owners[cells]].derivatives(t)
        return sign[cells] * slope, sign[cells] * curvature

    start = low + (high - low) * low_slope / (low_slope - high_slope)
    tolerance = 1e-6 * landscape.mixture.width.min(axis=0)[owners]
    return labels[owners], solve(residual, (low, high), start, tolerance)


def _crossings(landscape: Landscape) -> tuple[Ints, Floats, Floats]:
    """Intervals in which the slope changes sign: the row, and (t, slope, curvature) at each end."""
    grid = _grid(landscape)
    rows = np.arange(grid.shape[1])
    samples = np.array([grid, *landscape[rows[None]].derivatives(grid)])
    left, right = samples[:, :-1].reshape(3, -1), samples[:, 1:].reshape(3, -1)
    owners = np.tile(rows, len(grid) - 1)
    found = []
    for halvings_left in range(_MAX_HALVINGS, -1, -1):
        crosses = (left[1] > 0) != (right[1] > 0)
        unclear = _may_hide_turns(left, right, crosses) & (halvings_left > 0)
        clear = np.flatnonzero(crosses & ~unclear)
        found.append((owners[clear], left[:, clear], right[:, clear]))
        if not unclear.any():
            break
        owners, left, right = owners[unclear], left[:, unclear], right[:, unclear]
        t = midpoint(left[0], right[0])
        middle = np.array([t, *landscape[owners].derivatives(t)])
        left, right = np.hstack([left, middle]), np.hstack([middle, right])
        owners = np.tile(owners, 2)
    owners, left, right = (np.hstack(parts) for parts in zip(*found, strict=True))
    return owners, left, right


def _may_hide_turns(left: Floats, right: Floats, crosses: Bools) -> Bools:
    """Whether to halve an interval: the slope could reach 0 in it, and is far from linear."""
    width, change = right[0] - left[0], right[1] - left[1]
    first, last = left[2] * width, right[2] * width
    in_reach = np.minimum(abs(left[1]), abs(right[1])) < np.maximum(abs(first), abs(last))
    straightness = np.minimum(first / change, last / change)
    is_bent = (straightness < 0.5 * crosses) | (straightness > 1.5)
    unclear: Bools = (crosses | in_reach) & is_bent & (change != 0)
    return unclear


def _grid(landscape: Landscape) -> Floats:
    """Sorted log odds at which to sample the slope: around and beyond each component's peak."""
    mixture, rise, fall = landscape.mixture, landscape.rise, landscape.fall
    width, has_peak = mixture.width, (rise > 0) & (fall > 0)
    centre = np.where(has_peak, np.log(rise / fall), mixture.centre)
    points = (centre + width * _WIDTHS_FROM_MODE).reshape(-1, rise.shape[1])
    reach = np.where(has_peak, 1.5 * width, 2 * STRAIGHT)
    ends = [(centre - reach).min(axis=0), (centre + reach).max(axis=0)]
    return np.sort(np.vstack([points, ends]).clip(-STRAIGHT, STRAIGHT), axis=0)


def _rate_and_rest(log_odds: Floats) -> tuple[Floats, Floats]:
    return 1 / (1 + np.exp(-log_odds)), 1 / (1 + np.exp(log_odds))
