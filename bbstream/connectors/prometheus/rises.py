"""Turns samples into rises: how many events each series counted since its previous sample.

- A series that falls has restarted, and counts from zero. So does every bucket of its histogram.
- A series' first sample counts whole if its target was already being read, because the series was
  not there a scrape ago. Otherwise its past is unknown, and it is only a start to count from.
- A series that was missing while another of its target restarted counts from zero too. With no
  `instance` it doesn't, because the other series may be of another process.

No rule looks at later samples, so the rises don't depend on how time is cut into requests.
"""

from typing import NamedTuple

import numpy as np

from bbstream.connectors.prometheus.samples import Ints, Mask, Samples, keyed, run_starts
from bbstream.connectors.prometheus.series import FORGET_AFTER, SeriesTable

STALE = 300_000  # Prometheus treats a series as ended this many ms after its last sample
_MOST_APART = 60_000


class Rises(NamedTuple):
    series: Ints
    time: Ints
    size: Ints

    def take(self, rows: Mask | Ints) -> "Rises":
        return Rises(*(column[rows] for column in self))

    def plus(self, other: "Rises") -> "Rises":
        if not len(other.time):
            return self
        return Rises(*(np.r_[own, more] for own, more in zip(self, other, strict=True)))


NO_RISES = Rises(*np.zeros((3, 0), np.int64))


def take_rises(table: SeriesTable, samples: Samples, start: int) -> Rises:
    """Find the rises, and remember each series' last sample. All samples must be new to the table.

    Each histogram's buckets must be together, sorted by `le`. Reading began at `start`.
    """
    series, time, value = samples
    if not len(series):
        return NO_RISES
    firsts = np.flatnonzero(run_starts(series))
    earlier = table.last[series[firsts]]
    gap, size = np.diff(time, prepend=0), np.diff(value, prepend=0)
    gap[firsts], size[firsts] = time[firsts] - earlier["time"], value[firsts] - earlier["value"]
    new = np.flatnonzero(gap > FORGET_AFTER)
    gap[new] = size[new] = 0
    has_fallen = size < 0

    earlier_gap = np.roll(gap, 1)
    earlier_gap[firsts] = earlier["gap"]
    returned = np.flatnonzero(2 * gap > 3 * earlier_gap)
    returned = returned[table.traits["has_instance"][series[returned]]]
    restarted = returned[_missed_restart(table, samples, has_fallen, returned, gap[returned])]
    appeared = new[_was_being_read(table, samples, gap, new, start)]
    is_whole = has_fallen.copy()
    is_whole[restarted] = is_whole[appeared] = True

    _remember(table, samples, gap, has_fallen, firsts)
    if np.isnan(table.traits["bound"][series[firsts]]).all():
        size[is_whole] = value[is_whole]
    else:
        order = np.argsort(scrape := keyed(table.traits["family"][series], time), kind="stable")
        series, time, value = samples.take(order)
        is_lowest = run_starts(scrape[order])
        is_whole = is_whole[order] | _in_any(has_fallen[order], is_lowest)
        size = _own_buckets(np.where(is_whole, value, size[order]), is_lowest)
    is_rise = (size > 0) & ~table.traits["is_up"][series]
    return Rises(series[is_rise], time[is_rise], size[is_rise].astype(np.int64))


def whole_until(table: SeriesTable, samples: Samples) -> Ints:
    """For each series, the time up to which all the buckets of its histogram have arrived.

    Remote write may split a scrape across requests. A bucket is awaited for at most a minute.
    """
    newest, family = table.last["time"].copy(), table.traits["family"]
    np.maximum.at(newest, samples.series, samples.time)
    first = np.zeros(len(table), np.int64)
    np.maximum.at(first, family, newest)
    is_current = newest >= first[family] - _MOST_APART
    np.minimum.at(first, family[is_current], newest[is_current])
    return first.take(family)


def _was_being_read(
    table: SeriesTable, samples: Samples, gap: Ints, rows: Ints, start: int
) -> Mask:
    """For each new series' first sample (`rows`), whether its target was already being read.

    That is so if the same scrape has a sample of an older series of the target, whose previous
    sample is at `start` or later (before `start`, not all series were read). Pushed samples share
    no scrape time, so the scrape is taken to last 90% of the older series' interval (`gap`).
    """
    if not len(rows):
        return np.zeros(0, bool)
    target, last = table.traits["target"], table.last
    points = keyed(target[samples.series[rows]], samples.time[rows])
    is_wanted = np.isin(target, target[samples.series[rows]])
    recent = is_wanted[samples.series] & (gap > 0) & (samples.time - gap >= start)
    known = is_wanted & (last["gap"] > 0) & (last["time"] - last["gap"] >= start)
    starts = np.r_[
        -1,
        keyed(target[known], last["time"][known]),
        keyed(target[samples.series[recent]], samples.time[recent]),
    ]
    ends = starts + np.minimum(np.r_[0, last["gap"][known], gap[recent]], STALE) * 9 // 10
    order = np.argsort(starts, kind="stable")
    before = np.searchsorted(starts[order], points, side="right") - 1
    is_covered: Mask = np.maximum.accumulate(ends[order])[before] >= points
    return is_covered


def _missed_restart(
    table: SeriesTable, samples: Samples, has_fallen: Mask, rows: Ints, gap: Ints
) -> Mask:
    """For each row, whether another series of its target restarted in the `gap` before it."""
    target = table.traits["target"]
    falls = np.r_[
        keyed(target, table.last["fell_at"]),
        keyed(target[samples.series[has_fallen]], samples.time[has_fallen]),
    ]
    falls.sort()
    ends = keyed(target[samples.series[rows]], samples.time[rows])
    return np.searchsorted(falls, ends) > np.searchsorted(falls, ends - gap, side="right")


def _remember(
    table: SeriesTable, samples: Samples, gap: Ints, has_fallen: Mask, firsts: Ints
) -> None:
    series, time, value = samples
    lasts = np.r_[firsts[1:], len(series)] - 1
    for name, column in (("time", time), ("value", value), ("gap", gap)):
        table.last[name][series[lasts]] = column[lasts]
    np.maximum.at(table.last["fell_at"], series[has_fallen], time[has_fallen])


def _in_any(flags: Mask, is_start: Mask) -> Mask:
    """For each row, whether any row of its run has the flag. `is_start` marks where runs begin."""
    if not flags.any():
        return flags
    run = np.cumsum(is_start) - 1
    has_flag = np.zeros(run[-1] + 1, bool)
    has_flag[run[flags]] = True
    return has_flag.take(run)


def _own_buckets(size: np.ndarray, is_lowest: Mask) -> np.ndarray:
    """Each bucket's own count. Prometheus's buckets are cumulative, so subtract the one below."""
    while True:
        own = np.where(is_lowest, size, np.diff(size, prepend=0))
        if not len(odd := np.flatnonzero(own < 0)):
            return own
        size[odd - 1] = size[odd]  # a bucket can't exceed the one above it, so lower it to match
