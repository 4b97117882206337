"""Solves many equations f(x) = 0 at once (Numerical Recipes, section 9.4).

Newton's method follows the slope to zero, which is fast but can overshoot. So each problem also
keeps a *bracket*, a range known to hold its root, and halves that whenever a step looks unsafe.
"""

from collections.abc import Callable

import numpy as np

from bbstream.bayes.arrays import Floats, Ints

# The function to solve. It takes a point for each unsolved problem, and those problems' numbers. It
# returns the function's values and slopes there.
Residual = Callable[[Floats, Ints], tuple[Floats, Floats]]

_ROUNDING = 4 * np.finfo(float).eps
_MAX_STEPS = 300


def solve(
    residual: Residual,
    bracket: tuple[Floats | float, Floats | float],
    start: Floats,
    tolerance: Floats | float,
) -> Floats:
    """Find where each problem's function rises through zero.

    Each problem stops on its own, so its result doesn't depend on the others. It stops after a
    Newton step no longer than its tolerance, which leaves an error of about the tolerance squared.
    """
    zeros = np.zeros(len(start))
    low, high, tolerance = bracket[0] + zeros, bracket[1] + zeros, tolerance + zeros
    point = np.where((start >= low) & (start <= high), start, midpoint(low, high))
    roots, rows = point.copy(), np.arange(len(start))
    last_move = move_before = zeros + np.inf
    for _ in range(_MAX_STEPS):
        if not len(rows):
            break
        value, slope = residual(point, rows)
        low, high = np.where(value < 0, point, low), np.where(value > 0, point, high)
        step = np.where(abs(value) > 0, -value / np.where(slope < np.inf, slope, 0), 0)
        rounding = _ROUNDING * abs(point)
        done = abs(step) <= tolerance + rounding
        target = point + step
        trusted = done | ((target > low) & (target < high) & (abs(step) < move_before / 2))
        if not trusted.all():
            target = np.where(trusted, target, midpoint(low, high))
            done |= high - low <= 1e-8 * tolerance + rounding
        point, last_move, move_before = target, abs(target - point), last_move
        roots[rows] = point
        if done.all():
            break
        if done.any():
            rows = rows[~done]
            state = np.array([point, low, high, tolerance, last_move, move_before])
            point, low, high, tolerance, last_move, move_before = state[:, ~done]
    return roots


def midpoint(low: Floats, high: Floats) -> Floats:
    """The middle of a range, on a log scale if the range covers several orders of magnitude."""
    is_wide = high - low > 8 + np.minimum(abs(low), abs(high))
    return np.where(is_wide, np.sinh((np.arcsinh(low) + np.arcsinh(high)) / 2), (low + high) / 2)
