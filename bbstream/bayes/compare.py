"""Arms against each other, by quadrature."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import scipy

from bbstream.bayes.arrays import Bools, Floats, Ints, chunks, total
from bbstream.bayes.mixture import FAR, Mixture
from bbstream.bayes.quadrature import integrate, landmarks, tails_across
from bbstream.bayes.roots import solve

# Takes log odds (row, point) and an amount (row, 1). The negated amount undoes the move.
_Move = Callable[[Floats, Floats], Floats]


@dataclass(frozen=True, eq=False)
class Arms:
    """Rows with the same group are compared with each other. Group -1 is compared with nothing."""

    group: Ints
    is_baseline: Bools
    fewest: int = 2  # a group with fewer arms has no best one yet

    def line_ups(self) -> Iterator[Ints]:
        """For each size of group, a table of row numbers (group, arm)."""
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
        # The loss is the length of the rates that lie above this arm and below some other.
        loss = below * -np.expm1(others_below) / (2 + 2 * np.cosh(t))
        return np.concatenate([best, loss], axis=1)

    marks = landmarks(mixture[table.ravel()]).reshape(groups, size, -1)
    ends = marks[..., 0].min(axis=1), marks[..., -1].max(axis=1)
    edges = np.column_stack([*ends, marks[..., 1:-1].reshape(groups, -1)])
    areas = integrate(integrand, edges, cost=size * len(mixture.alpha))
    return areas.reshape(groups, 2, size).swapaxes(0, 1)


def _sum_of_others(terms: Floats) -> Floats:
    """Along the second axis. Subtracting each term from the total would cancel."""
    others = np.zeros(terms.shape)
    others[:, 1:] = np.cumsum(terms[:, :-1], axis=1)
    others[:, :-1] += np.cumsum(terms[:, :0:-1], axis=1)[:, ::-1]
    return others


def p_beats(arm: Mixture, baseline: Mixture, margin: float) -> Floats:
    """P(arm - baseline > margin)."""
    return _p_below(baseline, arm, _add, np.full(arm.alpha.shape[1], -float(margin)))


def lift(arm: Mixture, baseline: Mixture, level: float) -> Floats:
    tail = (1 - level) / 2
    median, low = (_log_ratio_quantile(arm, baseline, p) for p in (0.5, tail))
    high = -_log_ratio_quantile(baseline, arm, tail)
    return np.expm1(np.stack([median, low, high], axis=1))


def _log_ratio_quantile(top: Mixture, bottom: Mixture, p: float) -> Floats:
    """Solved in standard units, where the probit of the CDF is nearly the identity. The start is
    the Cornish-Fisher expansion to its term for skewness."""
    cumulants = _log_cumulants(top) + _log_cumulants(bottom) * np.array([[-1], [1], [-1]])
    mean, scale = cumulants[0], np.sqrt(cumulants[1])
    z = scipy.special.ndtri(p)
    start = z + np.clip(cumulants[2] / scale**3, -2, 2) * (z * z - 1) / 6
    last_point, last_value = np.full((2, len(mean)), np.nan)

    def residual(point: Floats, rows: Ints) -> tuple[Floats, Floats]:
        chance = _p_below(top[rows], bottom[rows], _scale, mean[rows] + scale[rows] * point)
        value = scipy.special.ndtri(chance) - z
        secant = (value - last_value[rows]) / (point - last_point[rows])
        last_point[rows], last_value[rows] = point, value
        return value, np.where(np.isnan(secant), 1, secant)

    finest = np.minimum(scale, np.maximum(top.width.min(axis=0), bottom.width.min(axis=0)))
    tolerance = (1e-8 * finest + 64 * np.spacing(abs(mean))) / scale
    quantile: Floats = mean + scale * solve(residual, (-1e9, 1e9), start, tolerance)
    return quantile


def _log_cumulants(mixture: Mixture) -> Floats:
    """Roughly the mean, variance and third cumulant of log(rate)."""
    alpha, beta, weight = mixture.alpha, mixture.beta, mixture.weight
    gap = beta / (alpha * (alpha + beta))
    reciprocals = 1 / alpha + 1 / (alpha + beta)
    means, variances = -np.log1p(beta / alpha) - gap / 2, gap * (1 + reciprocals / 2)
    mean = total(weight * means)
    apart = means - mean
    third = apart**3 + 3 * apart * variances - variances * reciprocals
    return np.array([mean, total(weight * (variances + apart**2)), total(weight * third)])


def _p_below(first: Mixture, second: Mixture, move: _Move, amount: Floats) -> Floats:
    """P(first < second moved by the amount)."""

    def integrand(t: Floats, owners: Ints) -> Floats:
        rows = owners[:, None]
        below, _ = first[rows].tails(move(t, amount[rows]))
        return (total(second[rows].densities(t)) * below)[:, None]

    own, theirs = landmarks(second), landmarks(first)
    theirs[:, 0], theirs[:, -1] = -FAR, FAR  # the integrand has a kink where a move leaves [0, 1]
    edges = np.hstack([own, move(theirs, -amount[:, None]).clip(own[:, :1], own[:, -1:])])
    return np.minimum(integrate(integrand, edges, cost=len(first.alpha))[:, 0], 1)


def _add(t: Floats, amount: Floats) -> Floats:
    rate, rest = np.maximum([scipy.special.expit(t) + amount, scipy.special.expit(-t) - amount], 0)
    return np.where(amount == 0, t, np.log(rate / rest).clip(-FAR, FAR))


def _scale(t: Floats, log_factor: Floats) -> Floats:
    log_rate = np.minimum(scipy.special.log_expit(t) + log_factor, 0)
    return np.where(log_factor == 0, t, np.minimum(log_rate - np.log(-np.expm1(log_rate)), FAR))
