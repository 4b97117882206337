"""Reads `up`, to tell a job that had no traffic from one that Prometheus could not see.

One job often scrapes many services, so its targets are split into *pools*. A pool's targets have
the same values of the labels that the spec groups by or that its selectors fix.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bbstream.connectors.prometheus.client import Client, minute_of, one_of
from bbstream.connectors.prometheus.options import ReadOptions
from bbstream.connectors.prometheus.rises import NO_RISES, STALE, Rises
from bbstream.connectors.prometheus.samples import Ints, Mask, Samples, decode, fetch, run_starts
from bbstream.connectors.prometheus.series import FORGET_AFTER, UP, SeriesTable
from bbstream.text import printable

_BIN = 10_000  # `unseen` groups sample times into bins of this many milliseconds
_RECENT = 12  # a pool of targets counts as scraped if it has a sample in this many bins
_JOBS_NAMED = 3
# A job has ended once it has missed 3 scrapes. These are the limits on that wait, in milliseconds.
_LEAST_END, _MOST_END = 120_000, 2 * STALE


class Pools(NamedTuple):
    of: Ints  # the pool of each series
    names: list[str]


def pools(table: SeriesTable, labels: Collection[str]) -> Pools:
    """Group each job's targets by their `labels`. A job stays whole if a target has no `up`."""
    job, target, is_up = (table.traits[name] for name in ("job", "target", "is_up"))
    numbers = {f'"{name}"': number for name, number in table.jobs.items()}
    is_whole = np.isin(job, job[~np.isin(target, target[is_up])])
    by_target = np.zeros(target.max(initial=0) + 1, np.int64)
    for series in np.flatnonzero(is_up & ~is_whole).tolist():
        own = table.labels[series]
        parts = [f' with {name}="{own[name]}"' for name in sorted({*labels} & {*own} - {"job"})]
        name = f'"{own.get("job", "")}"' + "".join(parts)
        by_target[target[series]] = numbers.setdefault(name, len(numbers))
    return Pools(np.where(is_whole, job, by_target[target]), list(numbers))


def up_selector(table: SeriesTable, now: int) -> str | None:
    """The selector for the `up` series of the jobs that have counters, or None if no job has."""
    times = table.last["time"]
    is_current = ~table.traits["is_up"] & ((times == 0) | (times >= now - FORGET_AFTER))
    numbers = set(np.unique(table.traits["job"][is_current]))
    jobs = [job for job, number in table.jobs.items() if job and number in numbers]
    return f"{UP}{{{one_of('job', jobs)}}}" if jobs else None


def read_up(
    client: Client, table: SeriesTable, options: ReadOptions, start: int, end: int
) -> Samples:
    """Fetch the `up` samples of the jobs that have counters. If replicas disagree, 1 wins."""
    selector, known = up_selector(table, start), len(table)
    results = fetch(client, selector, start, end) if selector else []
    series, _ = table.number(results)
    up = decode(results, series)
    if not run_starts(np.sort(series)).all():
        up = up.take(np.lexsort((-up.value, up.time, up.series)))
        up = up.take(run_starts(up.series) | run_starts(up.time))
    if len(table) > known:
        for label in sorted({*_scraped_twice(table, up)} - {*options.labels}):
            options.warnings.add(
                f"some targets are scraped twice, under different values of {printable(label)}. "
                "If those are one process, its events count twice: choose one in the selector"
            )
    return up


def failing(table: SeriesTable, pools: Pools, up: Samples) -> str | None:
    """Name the pools (groups of targets) in which every target's last scrape failed, if any."""
    is_last = np.roll(run_starts(up.series), -1)
    pool, time, value = pools.of[up.series[is_last]], up.time[is_last], up.value[is_last]
    gap = np.where(run_starts(up.series), 60_000, np.diff(up.time, prepend=0))[is_last]
    is_current = time + 3 * gap >= time.max(initial=0)  # treat 3 missed scrapes as a removed target
    down = {*pool[is_current & (value == 0)]} - {*pool[is_current & (value > 0)]}
    if down:
        down &= {*np.unique(pools.of[~table.traits["is_up"]])}
    names = [pools.names[each] for each in down]
    return f"every scrape of {_listed(names)} is failing" if names else None


def ended(table: SeriesTable, since: int, end: int) -> str | None:
    """Name the jobs whose counters had samples after `since`, but stopped before `end`.

    `up` can't show this, as a target that crashes is often removed and so fails no scrape. A job
    that ended a day before the others is taken to be retired, and isn't named.
    """
    is_counter = ~table.traits["is_up"] & (table.last["time"] > 0)
    if not is_counter.any():
        return "the counters have no samples"
    job, last = table.traits["job"][is_counter], table.last[is_counter]
    newest, due = np.zeros((2, len(table.jobs)), np.int64)
    np.maximum.at(newest, job, last["time"])
    np.maximum.at(due, job, last["time"] + np.clip(3 * last["gap"], _LEAST_END, _MOST_END))
    if due.max() < end:
        return f"the counters have no samples after {minute_of(newest.max())}"
    has_ended = (due < end) & (newest >= max(since, newest.max() - FORGET_AFTER))
    if not (names := [f'"{name}"' for name, number in table.jobs.items() if has_ended[number]]):
        return None
    after = minute_of(newest[has_ended].max())
    return f"the counters of {_listed(names)} have no samples after {after}"


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _JOBS_NAMED} more" * (len(names) > _JOBS_NAMED)
    listed = printable(", ".join(sorted(names)[:_JOBS_NAMED]))
    return f"the job{'s' * (len(names) > 1)} {listed}{more}"


def unseen(table: SeriesTable, pools: Pools, seen: Samples, failed: Samples, ends: Ints) -> Rises:
    """A rise of zero for each series and step in which Prometheus couldn't see the series' targets.

    That is when the scrapes of their pool failed, or Prometheus took no samples at all. Targets
    that were merely removed get no zero, so they count as silent. The steps end at `ends`. Call
    this before the `seen` samples are added to the table.
    """
    if not (len(ends) and len(table)):
        return NO_RISES
    pool, last = pools.of, table.last
    bins = ends // _BIN
    first = bins[0] - 2 * _RECENT

    def recently(*parts: tuple[Ints, Ints]) -> tuple[Mask, Mask]:
        """By pool and step: is there a sample in the last `_RECENT` bins? In the ones before?"""
        has_sample = np.zeros((len(pools.names), bins[-1] - first + 2), bool)
        for numbers, times in parts:
            has_sample[numbers, np.clip(times // _BIN - first + 1, 0, bins[-1] - first + 1)] = True
        sums = has_sample.cumsum(axis=1, dtype=np.int32)
        now, lately, earlier = (sums[:, bins - first - back * _RECENT] for back in range(3))
        return now > lately, lately > earlier

    known = (pool, last["time"]), (pool, last["time"] - last["gap"])
    works, worked = recently(*known, (pool[seen.series], seen.time))
    fails, had_failed = recently((pool[failed.series], failed.time))
    is_running = (works | fails).any(axis=0) & (worked | had_failed).any(axis=0)
    is_unseen = ~works & (fails | ~is_running)

    unseen_pools = np.flatnonzero(is_unseen.any(axis=1))
    own = np.flatnonzero(np.isin(pool, unseen_pools) & ~table.traits["is_up"])
    # Only series sampled within `FORGET_AFTER` get zeros. For a new one, use its first sample.
    starts = last["time"].copy()
    is_new = run_starts(seen.series) & (starts[seen.series] == 0)
    starts[seen.series[is_new]] = seen.time[is_new]
    row, step = np.nonzero(is_unseen[pool[own]])
    series, time = own[row], ends[step] - 1
    age = time - starts[series]
    return Rises(series, time, np.zeros_like(time)).take((age > 0) & (age < FORGET_AFTER))


def _scraped_twice(table: SeriesTable, up: Samples) -> Iterator[str]:
    """For each target that is scraped twice at once, the labels in which its two `up`s differ."""
    firsts = np.flatnonzero(run_starts(up.series))
    lasts = np.r_[firsts[1:], len(up.series)][: len(firsts)] - 1
    spans = defaultdict(list)
    for series, start, end in zip(up.series[firsts], up.time[firsts], up.time[lasts], strict=True):
        spans[table.traits["target"][series]].append((start, end, table.labels[series]))
    for own in (own for own in spans.values() if len(own) > 1):
        (_, end, one), (start, _, other) = sorted(own, key=lambda span: span[0])[:2]
        if start < end:
            yield from (name for name in one | other if one.get(name) != other.get(name))
