"""Compares the rates of arms. There is no formula for that, so it integrates numerically."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import scipy

from bbstream.bayes.arrays import Bools, Floats, Ints, chunks, group_totals, total
from bbstream.bayes.mixture import FAR, Mixture
from bbstream.bayes.quadrature import integrate, landmarks, tails_across
from bbstream.bayes.roots import solve

# `_add` or `_scale`, which shift or multiply a rate. Each takes the rate's log odds, indexed by row
# and point, and an amount for each row. Negating the amount undoes the move.
_Move = Callable[[Floats, Floats], Floats]
# Gives each component's mean, variance, third central moment and width: those of the rate when
# finding a difference between arms, and those of log(rate) when finding a lift.
_Moments = Callable[[Mixture], tuple[Floats, Floats, Floats, Floats]]
_Scale = tuple[_Move, _Moments]


@dataclass(frozen=True, eq=False)
class Arms:
    """Rows with the same group are compared with each other. Group -1 is compared with nothing."""

    group: Ints
    is_baseline: Bools
    fewest: int = 2  # the number of arms that a group needs before any of them is called the best
    whole_group: Ints | None = None  # like `group`, but arms with no events keep their group
    shares: Floats | None = None  # each row's planned share of the traffic, if the arms are listed

    def planned(self) -> tuple[Ints, Floats, Floats]:
        """For each row: its `whole_group`, its planned share of the traffic, and the total share
        planned for arms of its group that the spec lists but that have no row.

        If the spec lists no arms, traffic is taken to be split equally among arms that have events.
        """
        group = self.group + 1 if self.whole_group is None else self.whole_group
        if self.shares is None:
            is_seen = (self.group >= 0).astype(float)
            seen = group_totals(group, is_seen)
            return group, is_seen / np.maximum(seen, 1), np.zeros(len(group))
        is_short = np.bincount(group)[group] < self.fewest
        return group, self.shares, np.where(is_short, 1 - group_totals(group, self.shares), 0)

    def line_ups(self) -> Iterator[Ints]:
        """For each size of group, a table of row numbers, indexed by group and then by arm."""
        rows = np.flatnonzero(self.group >= 0)
        rows = rows[np.argsort(self.group[rows], kind="stable")]
        _, starts, sizes = np.unique(self.group[rows], return_index=True, return_counts=True)
        full = np.unique(sizes[sizes >= self.fewest])
        return (rows[starts[sizes == size, None] + np.arange(size)] for size in full)

    def challengers(self) -> tuple[Ints, Ints]:
        """The rows that have a baseline to beat, and the row of each one's baseline."""
        groups, group = np.unique(self.group, return_inverse=True)
        baseline = np.full(len(groups), -1)
        baseline[group[self.is_baseline]] = np.flatnonzero(self.is_baseline)
        rows = np.flatnonzero((self.group >= 0) & ~self.is_baseline & (baseline[group] >= 0))
        return rows, baseline[group[rows]]


def contest(mixture: Mixture, arms: Arms | None) -> Floats:
    """Each row's chance of being its group's best, and its expected loss."""
    components, count = mixture.alpha.shape
    results = np.full((2, count), np.nan)
    for table in arms.line_ups() if arms else ():
        size = table.shape[1]
        for groups in chunks(len(table), 8 * components * size**2):
            rows = table[groups]
            results[:, rows] = _contest(mixture, rows)
    return results.clip(max=1)


def _contest(mixture: Mixture, table: Ints) -> Floats:
    groups, size = table.shape

    def integrand(nodes: Floats, owners: Ints) -> Floats:
        arms, t = mixture[table[owners, :, None]], nodes[:, None]
        density = total(arms.densities(t))
        below, above = tails_across(arms, t, density)
        others_below = _sum_of_others(np.where(above < 0.5, np.log1p(-above), np.log(below)))
        best = density * np.exp(others_below)
        # The expected loss is the integral, over all rates, of the chance that this arm is below
        # the rate and some other arm above it. The divisor converts from rates to log odds.
        loss = below * -np.expm1(others_below) / (2 + 2 * np.cosh(t))
        return np.concatenate([best, loss], axis=1)

    marks = landmarks(mixture[table.ravel()]).reshape(groups, size, -1)
    ends = marks[..., 0].min(axis=1), marks[..., -1].max(axis=1)
    edges = np.column_stack([*ends, marks[..., 1:-1].reshape(groups, -1)])
    areas = integrate(integrand, edges, cost=size * len(mixture.alpha))
    return areas.reshape(groups, 2, size).swapaxes(0, 1)


def _sum_of_others(terms: Floats) -> Floats:
    """For each term along the second axis, the sum of the others. Subtracting the term from the
    total would cancel when it is much the largest."""
    others = np.zeros(terms.shape)
    others[:, 1:] = np.cumsum(terms[:, :-1], axis=1)
    others[:, :-1] += np.cumsum(terms[:, :0:-1], axis=1)[:, ::-1]
    return others


def p_beats(arm: Mixture, baseline: Mixture, margin: float) -> Floats:
    """P(arm - baseline > margin)."""
    return _p_below(baseline, arm, _add, np.full(arm.alpha.shape[1], -float(margin)))


def lift(arm: Mixture, baseline: Mixture, level: float) -> Floats:
    return np.expm1(_gap_quantiles(arm, baseline, level, (_scale, _log_moments)))


def difference(arm: Mixture, baseline: Mixture, level: float) -> Floats:
    return _gap_quantiles(arm, baseline, level, (_add, _rate_moments)).clip(-1, 1)


def _gap_quantiles(arm: Mixture, baseline: Mixture, level: float, scale: _Scale) -> Floats:
    """The median and both ends of the gap between two arms. The upper end is found as the lower end
    of the opposite gap, because a small tail is more accurate than a probability near 1."""
    tail = (1 - level) / 2
    median, low = (_gap_quantile(arm, baseline, p, *scale) for p in (0.5, tail))
    return np.stack([median, low, -_gap_quantile(baseline, arm, tail, *scale)], axis=1)


def _gap_quantile(
    top: Mixture, bottom: Mixture, p: float, move: _Move, moments: _Moments
) -> Floats:
    """The gap between two rates that has probability `p` below it.

    Each try costs an integral, so the search is set up to need few. It measures the gap in standard
    deviations from its mean, and the probability as a normal z-score, which makes the function
    nearly a straight line. It starts from the normal answer with a correction for skew
    (Cornish-Fisher).
    """
    (own, own_width), (other, other_width) = (_cumulants(each, moments) for each in (top, bottom))
    cumulants = own + other * np.array([[-1], [1], [-1]])
    mean, scale = cumulants[0], np.sqrt(cumulants[1])
    z = scipy.special.ndtri(p)
    start = z + np.clip(cumulants[2] / scale**3, -2, 2) * (z * z - 1) / 6
    last_point, last_value = np.full((2, len(mean)), np.nan)

    def residual(point: Floats, rows: Ints) -> tuple[Floats, Floats]:
        chance = _p_below(top[rows], bottom[rows], move, mean[rows] + scale[rows] * point)
        value = scipy.special.ndtri(chance) - z
        secant = (value - last_value[rows]) / (point - last_point[rows])
        last_point[rows], last_value[rows] = point, value
        return value, np.where(np.isnan(secant), 1, secant)

    finest = np.minimum(scale, np.maximum(own_width, other_width))
    tolerance = (1e-8 * finest + 64 * np.spacing(abs(mean))) / scale
    quantile: Floats = mean + scale * solve(residual, (-1e9, 1e9), start, tolerance)
    return quantile


def _cumulants(mixture: Mixture, moments: _Moments) -> tuple[Floats, Floats]:
    """A mixture's mean, variance and third central moment, and its narrowest component's width."""
    (means, variances, thirds, widths), weight = moments(mixture), mixture.weight
    mean = total(weight * means)
    apart = means - mean
    variance = total(weight * (variances + apart**2))
    third = total(weight * (apart**3 + 3 * apart * variances + thirds))
    return np.array([mean, variance, third]), widths.min(axis=0)


def _rate_moments(mixture: Mixture) -> tuple[Floats, Floats, Floats, Floats]:
    strength = mixture.alpha + mixture.beta
    means, rests = mixture.alpha / strength, mixture.beta / strength
    variances = means * rests / (strength + 1)
    return means, variances, 2 * variances * (rests - means) / (strength + 2), np.sqrt(variances)


def _log_moments(mixture: Mixture) -> tuple[Floats, Floats, Floats, Floats]:
    """The moments of log(rate). They only guide a search, so an approximation will do."""
    alpha, beta = mixture.alpha, mixture.beta
    gap = beta / (alpha * (alpha + beta))
    reciprocals = 1 / alpha + 1 / (alpha + beta)
    means, variances = -np.log1p(beta / alpha) - gap / 2, gap * (1 + reciprocals / 2)
    return means, variances, -(variances * reciprocals), mixture.width


def _p_below(first: Mixture, second: Mixture, move: _Move, amount: Floats) -> Floats:
    """P(`first` < `second`), once `move` has shifted or scaled `second`'s rate by `amount`."""

    def integrand(t: Floats, owners: Ints) -> Floats:
        rows = owners[:, None]
        below, _ = first[rows].tails(move(t, amount[rows]))
        return (total(second[rows].densities(t)) * below)[:, None]

    own, theirs = landmarks(second), landmarks(first)
    # The integrand has a corner where the moved rate reaches 0 or 1, so put panel edges there.
    theirs[:, 0], theirs[:, -1] = -FAR, FAR
    edges = np.hstack([own, move(theirs, -amount[:, None]).clip(own[:, :1], own[:, -1:])])
    return np.minimum(integrate(integrand, edges, cost=len(first.alpha))[:, 0], 1)


def _add(t: Floats, amount: Floats) -> Floats:
    """Add an amount to a rate. Both the rate and the result are log odds."""
    rate, rest = np.maximum([scipy.special.expit(t) + amount, scipy.special.expit(-t) - amount], 0)
    return np.where(amount == 0, t, np.log(rate / rest).clip(-FAR, FAR))


def _scale(t: Floats, log_factor: Floats) -> Floats:
    """Multiply a rate by exp(`log_factor`). Both the rate and the result are log odds."""
    log_rate = np.minimum(scipy.special.log_expit(t) + log_factor, 0)
    return np.where(log_factor == 0, t, np.minimum(log_rate - np.log(-np.expm1(log_rate)), FAR))
