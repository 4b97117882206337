"""Binomial and Beta log densities that stay accurate at huge counts.

The textbook formulas subtract log-gamma values near 1e13 to get a result near 1, which loses 13 of
a float's 16 digits. Here the large parts are cancelled by algebra instead. What is left is the
height of the curve's peak, minus *deviances*, which say how far below the peak a point is.

This is the saddle-point expansion of C. Loader, "Fast and Accurate Computation of Binomial
Probabilities" (2000), as in R's `dbinom`.
"""

import math

import numpy as np

from bbstream.bayes.arrays import Floats

# The coefficients of 1/x, 1/x³, … in Stirling's series for log x!, as fractions.
STIRLING = (
    (1, 12),
    (-1, 360),
    (1, 1260),
    (-1, 1680),
    (1, 1188),
    (-691, 360360),
    (1, 156),
    (-3617, 122400),
    (43867, 244188),
    (-174611, 125400),
)
_FLOAT_STIRLING = [top / bottom for top, bottom in STIRLING[:6]]
_STIRLING_FROM = 10
_ATANH = [1 / odd for odd in range(3, 17, 2)]


def binomial_peak(successes: Floats, failures: Floats) -> Floats:
    """The log probability of these counts at the rate that suits them best."""
    both, first, second = _factorial_rest(np.array([successes + failures, successes, failures]))
    peak: Floats = both - (first + second)
    return peak


def beta_peak(alpha: Floats, beta: Floats) -> Floats:
    """The highest log density of the log odds of a Beta variable."""
    return binomial_peak(alpha, beta) + np.log(alpha * beta / (alpha + beta))


def log_gamma_rest(x: Floats) -> Floats:
    """log Γ(x) - (x log x - x)."""
    return _factorial_rest(x) - np.log(x)


def deviance(count: Floats, expected: Floats, excess: Floats) -> Floats:
    """How badly a count fits its expected value: count · log(count / expected) - excess.

    `excess` is count - expected, which the caller computes in a way that doesn't cancel. When the
    two are close the formula itself cancels, so a power series is used.
    """
    ratio = excess / (count + expected)
    square = ratio * ratio
    near = ratio * (excess + 2 * count * square * _polynomial(_ATANH, square))
    far = count * np.log(count / expected) - excess
    return np.where(square < 0.01, near, np.where(count > 1e-290, far, expected))


def binomial_deviance(
    successes: Floats, failures: Floats, rate: Floats | float, rest: Floats | float, excess: Floats
) -> Floats:
    """The log of how much likelier the counts are at their observed rate than at `rate`.

    `rest` is 1 - rate, and `excess` is the successes less those expected at this rate.
    """
    trials = successes + failures
    return deviance(successes, trials * rate, excess) + deviance(failures, trials * rest, -excess)


def cross_difference(a: Floats, b: Floats, c: Floats, d: Floats) -> Floats:
    """a·b - c·d, accurate even when the products nearly cancel."""
    return (a * b - c * d) + (_rounding_of_product(a, b) - _rounding_of_product(c, d))


def _factorial_rest(x: Floats) -> Floats:
    """log x! - (x log x - x)."""
    rest = _stirling_rest(x)
    if (is_small := x < _STIRLING_FROM).any():
        # The series is accurate only for large x. So evaluate it at x + 10, and divide out the ten
        # extra factors of that factorial.
        small = x[is_small]
        large = small + _STIRLING_FROM
        factors = math.prod(large / (small + step) for step in range(1, _STIRLING_FROM))
        steps = np.log(factors) - _STIRLING_FROM + small * (np.log(large) - np.log(small))
        rest[is_small] = np.where(small > 0, _stirling_rest(large) + steps, 0.0)
    return rest


def _stirling_rest(x: Floats) -> Floats:
    return 0.5 * np.log(2 * np.pi * x) + _polynomial(_FLOAT_STIRLING, 1 / (x * x)) / x


def _polynomial(coefficients: list[float], x: Floats) -> Floats:
    value = coefficients[-1] * x
    for coefficient in coefficients[-2:0:-1]:
        value += coefficient
        value *= x
    return value + coefficients[0]


def _rounding_of_product(a: Floats, b: Floats) -> Floats:
    """What a·b loses to rounding, by Dekker's method (Numerische Mathematik 18, 1971)."""
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return (a_high * b_high - a * b) + a_high * b_low + a_low * b_high + a_low * b_low


def _halves(x: Floats) -> tuple[Floats, Floats]:
    """Split a float into two of 26 bits each, whose products with others like them are exact."""
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high
