"""Finds *episodes*: periods in which a key's failure rate, or that of one value, was raised."""

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from bbstream.bayes.arrays import Bools, Floats, Ints
from bbstream.bayes.blame.cells import (
    Codes,
    Counts,
    deviance,
    pooled_rate,
    spike_heights,
    sums,
    with_odds,
)

_MOST_EPISODES = 4
# The worst field value is picked on this many bins of time, then searched at full resolution.
_MOST_BINS = 400
_BLOCKS = 24  # A series' noise is measured by how its rate varies among this many blocks of time.
_FACTORS = np.array([1.1, 1.5, 3, 20])  # starting guesses for the factor by which failure odds rose
_ROUNDS = 3
# To correct for the many episodes searched, each start time counts as this many lengths.
_LENGTHS = 4
_FAINTEST = 12  # Episodes with a smaller deviance are ignored, as they could always be chance.
_SURELY_OVER = 5  # An episode is over only if the log likelihood ratio for recovery reaches this.
_DIP, _MANY_DIPS = 4, 3  # a dip's size in standard deviations, and how many make a pattern


class Episode(NamedTuple):
    """The times from `start` up to `end`, which is None if the trouble goes on to the last."""

    start: int
    end: int | None
    log_choices: float  # log of the number of episodes searched: the more, the weaker the evidence

    def cut(self, length: int | None) -> Self:
        if length is None or (self.end is not None and self.end < self.start + length):
            return self
        return self._replace(end=self.start + length)

    def holds(self, times: Ints) -> Bools:
        return (times >= self.start) & (times < (math.inf if self.end is None else self.end))


def episodes(codes: Codes, counts: Counts) -> Iterator[Episode]:
    """Yields the episode with the clearest rise in failures, then the next, and so on.

    `codes` has a column for each row of `counts`.
    """
    times, index = np.unique(counts.time, return_inverse=True)
    size = len(times)
    coarse = np.arange(size) * min(size, _MOST_BINS) // size
    groups = [np.zeros(len(index), np.intp), *codes]
    series = [(group, value) for group in groups for value in range(int(group.max()) + 1)]
    tables = [counts.table(group, coarse[index]) for group in groups]
    n, failures = (np.concatenate(each) for each in zip(*tables, strict=True))
    is_left = np.ones(size, bool)
    for _ in range(_MOST_EPISODES):
        is_kept = sums(coarse, ~is_left * 1.0) == 0
        clearness = _search(n * is_kept, failures * is_kept)[0]
        if clearness.max() < _FAINTEST:
            return
        group, value = series[clearness.argmax()]
        own = counts.where(is_own := group == value).by(index[is_own], size)
        _, [start], [end] = _search(*((each * is_left)[None] for each in own))
        is_left[start:end] = False
        if start < end:
            yield Episode(
                int(times[start]),
                int(times[end]) if end < size else None,
                math.log(_LENGTHS * size),
            )


def repeated_dips(codes: Codes, counts: Counts) -> Bools | None:
    """Marks the rows at times when some field's value did badly. None unless that recurred."""
    if not len(codes):
        return None
    times, index = np.unique(counts.time, return_inverse=True)
    block = index * min(len(times), _MOST_BINS) // len(times)
    heights = [spike_heights(*counts.table(field, block)) for field in codes]
    is_dip: Bools = np.concatenate(heights).max(axis=0) > _DIP
    starts = np.diff(is_dip, prepend=False) & is_dip
    return is_dip[block] if starts.sum() >= _MANY_DIPS else None


def _search(n: Floats, failures: Floats) -> tuple[Floats, Ints, Ints]:
    """For each series (row): the score, start column and end column of its clearest episode."""
    found = [_climb(n, failures, factor) for factor in _FACTORS]
    gains, starts, ends = (np.stack(each) for each in zip(*found, strict=True))
    best = gains.argmax(axis=0), np.arange(len(n))
    start, end = starts[best], ends[best]
    is_outside = ~_is_between(start, end, n.shape[1])
    return gains[best] / _dispersion(n * is_outside, failures * is_outside), start, end


def _climb(n: Floats, failures: Floats, factor: float) -> tuple[Floats, Ints, Ints]:
    """Alternates between fitting the episode and fitting the rates inside and outside it."""
    whole, failed = n.sum(axis=1), failures.sum(axis=1)
    low = pooled = pooled_rate(whole, failed)
    high = with_odds(pooled, np.array(factor))
    for _ in range(_ROUNDS):
        ratios = failures * np.log(high / low)[:, None]
        ratios += (n - failures) * (np.log1p(-high) - np.log1p(-low))[:, None]
        start, end = _largest_run(ratios)
        is_inside = _is_between(start, end, n.shape[1])
        inside = (n * is_inside).sum(axis=1), (failures * is_inside).sum(axis=1)
        outside = (n * ~is_inside).sum(axis=1), (failures * ~is_inside).sum(axis=1)
        low = pooled_rate(*outside)
        high = np.maximum(pooled_rate(*inside), with_odds(low, np.array(1.01)))
    gain = deviance(*inside, pooled) + deviance(*outside, pooled)
    return np.where(inside[1] > inside[0] * pooled, gain, 0), start, end


def _largest_run(terms: Floats) -> tuple[Ints, Ints]:
    """For each row, the run of columns with the largest sum. It goes on to the last column unless
    it surely ended, and leaves out the empty columns at its start."""
    rows, width = np.arange(len(terms)), terms.shape[1]
    totals = np.pad(terms.cumsum(axis=1), ((0, 0), (1, 0)))
    end = (totals - np.minimum.accumulate(totals, axis=1)).argmax(axis=1)
    earlier = np.where(np.arange(width + 1) <= end[:, None], totals, np.inf)
    start = width - earlier[:, ::-1].argmin(axis=1)
    return start, np.where(totals[rows, end] - totals[:, -1] < _SURELY_OVER, width, end)


def _is_between(start: Ints, end: Ints, width: int) -> Bools:
    columns = np.arange(width)
    return (columns >= start[:, None]) & (columns < end[:, None])


def _dispersion(n: Floats, failures: Floats) -> Floats:
    """For each series, how many times more it varies than independent events would."""
    edges = np.unique(np.arange(_BLOCKS) * n.shape[1] // _BLOCKS)
    n, failures = (np.add.reduceat(each, edges, axis=1) for each in (n, failures))
    rate = pooled_rate(n.sum(axis=1), failures.sum(axis=1))
    misfit = deviance(n, failures, rate[:, None]).sum(axis=1)
    factor: Floats = np.maximum(1, misfit / np.maximum(np.count_nonzero(n, axis=1) - 1, 1))
    return factor
