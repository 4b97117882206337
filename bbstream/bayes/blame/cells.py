"""A key's traffic by cell and time, and what its past says about each cell.

A *cell* is one value of every field. A *slice* is one value of up to three fields, so it is a set
of cells. Rates here are of failure, and spreads are variances of the log odds.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bbstream.bayes.arrays import Bools, Floats, Ints
from bbstream.bayes.saddle import binomial_deviance

MOST_FIELDS = 3  # the most fields that may define one slice
MOST_BLOCKS = 32  # the past counts as at most this many independent blocks of time

_FEWEST_BLOCKS = 8
_LEAST_SPREAD = 0.05**2  # Every rate's log odds are assumed to have at least this variance.
_SPIKE = 3  # a block of time is a spike if it is this many standard deviations worse than usual
_BURSTS = np.geomspace(1, 1e4, 61)[:, None, None]
_SPREADS = np.geomspace(_LEAST_SPREAD, 2, 31)[None, :, None]

Fields = tuple[int, ...]
Codes = NDArray[np.int16]  # fields' values as numbers: a row per field, a column per cell or count


class Counts(NamedTuple):
    """Counts of events by cell and time. Several rows may have the same cell and time."""

    cell: Ints
    time: NDArray[np.int64]
    n: Floats
    failures: Floats

    def where(self, is_kept: Bools) -> "Counts":
        return Counts(*(column[is_kept] for column in self))  # type: ignore[arg-type]

    def by(self, group: Ints, size: int = 0) -> tuple[Floats, Floats]:
        """The events and the failures in each group."""
        return sums(group, self.n, size), sums(group, self.failures, size)

    def table(self, row: Ints | Codes, column: Ints) -> tuple[Floats, Floats]:
        """Two tables, of events and of failures, summed by each count's `row` and `column`."""
        shape = int(row.max()) + 1, int(column.max()) + 1
        n, failures = self.by(row.astype(np.intp) * shape[1] + column, shape[0] * shape[1])
        return n.reshape(shape), failures.reshape(shape)


class Cells:
    """The distinct combinations of fields' values. `codes` has a column for each such cell."""

    def __init__(self, codes: Codes) -> None:
        self.codes = codes
        self._groups: dict[Fields, NDArray[np.integer]] = {}

    def __len__(self) -> int:
        return int(self.codes.shape[1])

    @classmethod
    def of(cls, codes: Codes) -> tuple[Self, Ints]:
        """The distinct columns of `codes` as cells, and the cell of each column."""
        cell = numbered(codes)
        example = np.empty(cell.max() + 1, np.intp)
        example[cell] = np.arange(len(cell))
        return cls(codes[:, example]), cell

    def combinations(self, most: int = MOST_FIELDS) -> Iterator[Fields]:
        """The sets of fields that a slice may have, the smallest first."""
        varied = [field for field, row in enumerate(self.codes) if row.min() < row.max()]
        for size in range(1, most + 1):
            yield from combinations(varied, size)

    def slices(self, fields: Fields, *, keeps: bool = True) -> Ints:
        """For each cell, the number of its slice by these fields. Some numbers may be unused."""
        if fields in self._groups:
            return self._groups[fields].astype(np.intp)
        *outer, last = fields
        group: Ints = self.codes[last].astype(np.intp)
        if outer:
            group += self.slices(tuple(outer)) * (group.max() + 1)
        if group.max() > 2 * len(self):
            group = _without_gaps(group)
        if keeps:
            self._groups[fields] = group.astype(np.min_scalar_type(group.max()))
        return group


@dataclass(frozen=True)
class Dispersion:
    """How noisy counts of failures are. If independent events would give them a variance of V,
    their real variance is `burst` V + `spread` V²."""

    burst: float = 1.0  # how many failures come together, as when one client retries
    spread: float = _LEAST_SPREAD  # the variance of a cell's log odds of failure over time
    failures: float = 0  # how many failures `burst` and `spread` were estimated from

    @property
    def burst_size(self) -> float:
        """The mean number of failures in a burst. The estimate is raised when few failures were
        seen, because a small sample tends to miss the rare large bursts."""
        caution = min(2, 1 + 5 * (self.burst / (self.failures + 1)) ** 0.5)
        return float(1 + caution * (self.burst - 1) / 2)


class Baseline(NamedTuple):
    rate: Floats  # each cell's usual failure rate
    doubt: Floats  # the variance of each rate's log odds that comes from having a limited past


def numbered(codes: Codes) -> Ints:
    """Numbers the distinct columns of `codes` from 0, in sorted order."""
    group = np.zeros(codes.shape[1], np.intp)
    for row in codes:
        if group.max() > 2**32:
            group = _without_gaps(group)
        group = group * (int(row.max()) + 1) + row
    return _without_gaps(group)


def _without_gaps(group: Ints) -> Ints:
    if group.max() > 4 * len(group):
        return np.unique(group, return_inverse=True)[1]
    numbers: Ints = (np.bincount(group) > 0).cumsum() - 1
    return numbers[group]


def sums(group: Ints, values: Floats, size: int = 0) -> Floats:
    return np.bincount(group, values, size).astype(float, copy=False)


def deviance(n: Floats, failures: Floats, rate: Floats) -> Floats:
    """Twice the log of how much likelier the counts are at their observed rate than at `rate`."""
    with np.errstate(all="ignore"):
        return 2 * binomial_deviance(failures, n - failures, rate, 1 - rate, failures - n * rate)


def surprise(seen: Floats, expected: Floats, size: float) -> Floats:
    """Minus the log of the chance of so many failures, if they come in bursts of this mean size.

    It is Chernoff's bound for bursts of geometric size, the Pólya-Aeppli distribution.
    """
    seen, goes_on = np.maximum(seen, expected), 1 - 1 / size
    ratio = expected / (size**2 * seen)
    tilt = 2 / (2 * goes_on + ratio + np.sqrt(ratio * (ratio + 4 * goes_on)))
    bound: Floats = seen * np.log(tilt) - (np.sqrt(tilt * seen * expected) - expected) / size
    return np.maximum(bound, 0)


def pooled_rate(n: Floats, failures: Floats) -> Floats:
    """The failure rate, with half a failure and half a success added so it is never 0 or 1."""
    return np.clip((failures + 0.5) / (n + 1), 1e-12, 1 - 1e-12)


def blocks(past: Counts, length: int, most: int = 10**6) -> Ints:
    """Cuts the past into blocks of about this length of time, and gives each row's block.

    Callers pass the length of the period being judged, so that blocks are as noisy as that period.
    """
    times, index = np.unique(past.time, return_inverse=True)
    count = np.clip((times[-1] - times[0]) // max(length, 1) + 1, _FEWEST_BLOCKS, most)
    numbers: Ints = index * min(count, len(times)) // len(times)
    return numbers


def spikes(cells: Cells, past: Counts, length: int) -> Bools:
    """Which rows of `past` are in a spike: a time when one value of a field did unusually badly.

    Left in the baseline, an earlier incident or the start of this one would hide the current rise.
    A spike must exceed ordinary bursts of failures, measured without the two worst stretches.
    """
    groups = [cells.slices(each)[past.cell] for each in cells.combinations(most=1)]
    is_spike = np.zeros(len(past.n), bool)
    if not (len(past.n) and groups):
        return is_spike
    block = blocks(past, length, MOST_BLOCKS)
    tables = [past.table(group, block) for group in groups]
    heights = [spike_heights(*table) for table in tables]
    is_suspect = _worst_runs(np.concatenate(heights).max(axis=0))
    if not is_suspect.any():
        return is_spike
    is_calm = ~is_suspect[block]
    size = dispersion(past.where(is_calm), block[is_calm]).burst_size
    for group, (n, failures), height in zip(groups, tables, heights, strict=True):
        rate = pooled_rate(n @ ~is_suspect, failures @ ~is_suspect)[:, None]
        is_far = surprise(failures, np.maximum(n, 1) * rate, size) > _SPIKE**2 / 2
        is_spike |= ((height > _SPIKE) & is_far)[group, block]
    return is_spike


def spike_heights(n: Floats, failures: Floats) -> Floats:
    """For each slice (row) and block of time (column), by how many standard deviations the log odds
    of failure are above that slice's median."""
    failed, passed, is_seen = failures + 0.5, n - failures + 0.5, n > 0
    log_odds = np.log(failed / passed)
    middle = np.maximum(is_seen.sum(axis=1, keepdims=True) - 1, 0) // 2
    median_at = np.take_along_axis(np.where(is_seen, log_odds, np.inf).argsort(axis=1), middle, 1)
    variance = 1 / failed + 1 / passed
    variance += np.take_along_axis(variance, median_at, 1)
    rise = log_odds - np.take_along_axis(log_odds, median_at, 1)
    is_other = is_seen & (np.arange(n.shape[1]) != median_at)
    if not is_other.any():
        return np.zeros(n.shape)
    # The median of a squared normal is 0.455.
    spread = max(_LEAST_SPREAD, float(np.median((rise**2 / 0.455 - variance)[is_other])))
    return np.where(is_other, rise / np.sqrt(variance + spread), 0)


def _worst_runs(heights: Floats) -> Bools:
    """Marks the two runs of consecutive time blocks whose failures rose most in all.

    `heights` has each block's rise. Only a block above both `_SPIKE` and the median can be in a
    run, so at most half of the blocks are marked.
    """
    is_high = heights > max(_SPIKE, np.median(heights))
    run: Ints = np.cumsum(np.diff(is_high, prepend=False) & is_high, dtype=np.intp)
    run[~is_high] = 0
    worst = np.argsort(-sums(run, heights * is_high), kind="stable")[:2]
    return is_high & np.isin(run, worst)


def dispersion(counts: Counts, block: Ints) -> Dispersion:
    """Fits how much each cell's rate varies from block to block, by quasi-likelihood."""
    pair = _without_gaps(counts.cell * (block.max() + 1) + block)
    (n, failures), cell = counts.by(pair), np.empty(pair.max() + 1, np.intp)
    cell[pair] = counts.cell
    whole, failed = (each[cell] for each in counts.by(counts.cell))
    rate = failed / whole
    binomial = n * rate * (1 - rate)
    variance = binomial * (whole - n) / np.maximum(whole - 1, 1)
    if not (is_telling := variance > 0).any():
        return Dispersion()
    # Pool blocks of about the same size, so that the grid search costs the same for any input.
    size = np.log2(binomial[is_telling] + 1).astype(np.intp)
    count = np.bincount(size)
    typical = sums(size, binomial[is_telling]) / np.maximum(count, 1)
    squares = sums(size, (failures - n * rate)[is_telling] ** 2)
    seen = squares / np.maximum(sums(size, variance[is_telling]), 1e-300)
    ratio = _BURSTS + _SPREADS * typical
    misfit = (count * (np.log(ratio) + seen / ratio)).sum(axis=2)
    burst, spread = np.unravel_index(misfit.argmin(), misfit.shape)
    return Dispersion(float(_BURSTS.flat[burst]), float(_SPREADS.flat[spread]), failures.sum())


def baseline(cells: Cells, n: Floats, failures: Floats) -> Baseline:
    """Estimates each cell's past failure rate, using its slices' rates if it has few events.

    All cells start at the pooled rate. Then slices, from the simplest to single cells, each move
    towards their own rate, as far as the past shows that such slices really differ.
    """
    rate = np.full(len(cells), pooled_rate(n.sum(), failures.sum()))
    coarser = [each for each in cells.combinations() if len(each) < len(cells.codes)]
    for fields in coarser:
        group = cells.slices(fields)
        counts = (sums(group, each) for each in (n, failures, n * rate))
        factor, _ = _own_odds(*counts)
        rate = with_odds(rate, factor[group])
    factor, doubt = _own_odds(n, failures, n * rate)
    return Baseline(with_odds(rate, factor), doubt)


def with_odds(rate: Floats, factor: Floats) -> Floats:
    """The rate once its odds are multiplied by `factor`. It is never quite 0 or 1."""
    raised = rate * factor
    return np.clip(raised / (1 - rate + raised), 1e-12, 1 - 1e-12)


def _own_odds(n: Floats, failures: Floats, expected: Floats) -> tuple[Floats, Floats]:
    """For each group, the factor that turns its expected odds of failure into its observed ones,
    shrunk towards 1, and the variance of that factor's log."""
    is_seen = n > 0
    factor, variances = np.ones(len(n)), np.zeros(len(n))
    n, failures, rate = n[is_seen], failures[is_seen], expected[is_seen] / n[is_seen]
    variances[is_seen] = variance = n * rate * (1 - rate)
    spread = max(0, ((failures - n * rate) ** 2 / variance - 1).sum() / variance.sum())
    # One group that is surely different keeps its own rate, even if all the others agree.
    chance = 2 * np.log(len(n)) + 4
    weight = np.maximum(
        spread * variance / (1 + spread * variance),
        1 - chance / np.maximum(deviance(n, failures, rate), chance),
    )
    own = np.clip(rate + weight * (failures / n - rate), 1e-12, 1 - 1e-12)
    factor[is_seen] = own / (1 - own) * (1 - rate) / rate
    return factor, spread / (1 + spread * variances)
