"""Tests whether a slice's rise in failures is beyond the noise that similar slices have shown.

The period that is judged is cut into a few *blocks* of time, and the past into blocks as long. In
each, a slice's log odds of failure are its usual ones plus noise, which is Student's t or has
spikes. The past gives a posterior for the noise's scale and tails, and shows how long it lasts.
Under heavy tails, one bad block is weak evidence and a rise that lasts is strong.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy

from bbstream.bayes.arrays import Bools, Floats, Ints
from bbstream.bayes.blame.cells import Counts, with_odds
from bbstream.bayes.blame.changes import log_sum

_MOST_BLOCKS, _MOST_PAST_BLOCKS = 8, 200
_GAP = 0.2  # the spacing of the grid of *offsets*: how far a block's log odds are from the usual
_OFFSETS = np.arange(-40, 41) * _GAP
_RISES = np.arange(2, 36) * _GAP  # the sizes of rise tried, in log odds, with equal priors
_SCALES = np.geomspace(0.03, 1.5, 12)  # the scales of noise that are tried, in log odds
# Maps each number of degrees of freedom that is tried for Student's t noise to its prior. Each is
# tried twice: with both tails heavy, and with only the upper tail heavy.
_TAILS = {2: 0.1, 3: 0.2, 5: 0.3, 30: 0.4}
# For nearly normal noise with spikes, maps each share of blocks that have a spike to its prior.
_SPIKY = {0.03: 0.005, 0.12: 0.005}
_SPIKE = 1.5  # the mean height of a spike in the noise, in log odds
# A past incident is this many interquartile ranges above the median, or 3 standard deviations.
_FAR = 3 / 1.35


class Period(NamedTuple):
    counts: Counts
    row: Ints  # for each cell, the number of its slice, or -1 to leave the cell out
    rate: Floats  # each cell's failure rate without noise

    def blocks(self, width: int) -> Floats:
        """Events, failures and expected failures, by slice and by block of `width` times."""
        block = np.unique(self.counts.time, return_inverse=True)[1] // width
        is_kept = self.row[self.counts.cell] >= 0
        block -= max(block[is_kept].max() - _MOST_PAST_BLOCKS, 0)
        is_kept &= block >= 0
        seen = self.counts.where(is_kept)
        expected = seen._replace(failures=seen.n * self.rate[seen.cell])
        indexes = self.row[seen.cell], block[is_kept]
        return np.array([*seen.table(*indexes), expected.table(*indexes)[1]])


def rise_evidence(past: Period, present: Period, burst: float) -> float:
    """The log Bayes factor that the failure rate of `present`'s one slice rose, and wasn't noise.

    A short past can't tell failures that come `burst` at a time from a rate that wanders. Their
    tails differ, so both are tried, and the weaker evidence counts.
    """
    width = math.ceil(len(np.unique(present.counts.time)) / _MOST_BLOCKS)
    before, now = past.blocks(width), present.blocks(width)
    return min(_evidence(before / size, now / size) for size in {1, burst})


def _evidence(past: Floats, present: Floats) -> float:
    log_prior, still, moved = _noises()
    likelihoods, is_seen = _likelihoods(past), past[0] > 0
    offsets = _offsets(likelihoods, still)
    is_usual = is_seen & ~_worst_incident(offsets, is_seen)
    belief = log_prior + np.log(likelihoods[is_usual] @ still.T).sum(axis=0)
    now = _likelihoods(present)[present[0] > 0]
    # The rise may cover any consecutive blocks. Half of the prior is on the whole period.
    starts, ends = np.triu_indices(len(now) + 1, 1)
    prior = (1 / len(starts) + (ends - starts == len(now))) / 2
    # When noise is correlated from block to block, a run of blocks is weaker evidence.
    inflation = _inflation(_autocorrelation(offsets, is_usual), len(now))[ends - starts - 1]
    blocks = np.arange(len(now))[:, None]
    weights = ((starts <= blocks) & (blocks < ends)) / inflation  # by block and run

    def of_runs(chances: Floats) -> Floats:
        logs = np.log(chances @ now.T) @ weights + belief[:, None, None]  # by kind, rise and run
        mean: Floats = scipy.special.logsumexp(logs, axis=(0, 1)) - math.log(logs.shape[1])
        return mean

    return float(log_sum(of_runs(moved) - of_runs(still[:, None]) + np.log(prior)))


def _likelihoods(blocks: Floats) -> Floats:
    """Each block's likelihood at each of `_OFFSETS`, on a new last axis, scaled to peak at 1."""
    n, failures, expected = blocks[..., None]
    usual = np.clip(expected / np.maximum(n, 1e-9), 1e-12, 1 - 1e-12)
    rate = with_odds(usual, np.exp(_OFFSETS))
    logs = failures * np.log(rate) + (n - failures) * np.log1p(-rate)
    shares: Floats = np.exp(logs - logs.max(axis=-1, keepdims=True))
    return shares


def _offsets(likelihoods: Floats, still: Floats) -> Floats:
    """The posterior mean of each block's offset, which is near 0 if the block has few events."""
    weights = likelihoods * still.mean(axis=0)
    means: Floats = weights @ _OFFSETS / weights.sum(axis=-1)
    return means


def _worst_incident(offsets: Floats, is_seen: Bools) -> Bools:
    """Marks the worst run of blocks in which a slice stayed high, so it isn't learnt as noise."""
    low, middle, high = np.percentile(offsets[is_seen], [25, 50, 75])
    is_high = offsets > middle + max(_FAR * (high - low), _RISES[0])
    is_lasting = np.pad((is_high[:, 1:] & is_high[:, :-1]).any(axis=0), (0, 1))
    is_lasting |= np.roll(is_lasting, 1)
    run = np.cumsum(np.diff(is_lasting, prepend=False) & is_lasting) * is_lasting
    worst = np.bincount(run, (offsets * is_high).max(axis=0) * is_lasting).argmax()
    is_inside: Bools = is_high & is_lasting & (run == worst)
    return is_inside


def _autocorrelation(offsets: Floats, is_usual: Bools) -> float:
    """The correlation between a slice's offsets in one block and the next.

    The square root is taken to raise it, because few events or a short past make it seem too low.
    """
    centred = (offsets - offsets[is_usual].mean()) * is_usual
    blocks = max(offsets.shape[1] - 1, 1)
    together = (centred[:, 1:] * centred[:, :-1]).sum() * (blocks + 1) / blocks
    return float(np.clip(together / max((centred**2).sum(), 1e-9), 0, 1) ** 0.5)


def _inflation(correlation: float, most: int) -> Floats:
    """For 1 to `most` blocks, how many times this `correlation` raises a mean's variance."""
    counts, lags = np.arange(1, most + 1)[:, None], np.arange(1, most)
    factors: Floats = 1 + 2 * (np.maximum(1 - lags / counts, 0) * correlation**lags).sum(axis=1)
    return factors


@cache
def _noises() -> tuple[Floats, Floats, Floats]:
    """For each kind of noise: its log prior, and the chance of each offset, without a rise and
    after each rise."""
    reach = 2 * len(_OFFSETS)
    edges = np.append(0, np.arange(reach) + 0.5) * _GAP  # bounds of the bins around grid points
    # One half of the noise's distribution: the chance of each distance from 0, at each scale.
    scores = edges / _SCALES[:, None]
    sides = {each: -np.diff(scipy.special.stdtr(each, -scores)) for each in _TAILS}
    light, spikes = sides[max(_TAILS)], -np.diff(np.exp(-edges / _SPIKE))
    kinds = [(prior / 2, sides[each], sides[each]) for each, prior in _TAILS.items()]
    kinds += [(prior / 2, light, sides[each]) for each, prior in _TAILS.items()]
    for share, prior in _SPIKY.items():
        kinds.append((prior, light * (1 - share), light * (1 - share) + spikes * share))
    priors, *halves = zip(*kinds, strict=True)
    gaps = np.rint((_OFFSETS - np.append(0, _RISES)[:, None]) / _GAP).astype(np.intp)
    lower, upper = (np.concatenate(each)[:, np.abs(gaps)] for each in halves)
    chances = lower * (gaps <= 0) + upper * (gaps >= 0)
    return np.log(np.repeat(priors, len(_SCALES))), chances[:, 0], chances[:, 1:]
