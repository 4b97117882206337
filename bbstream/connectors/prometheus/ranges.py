"""Reads Prometheus from a given time on, one range of samples after another.

All times here are in milliseconds.
"""

import logging
import re
from collections.abc import Sequence
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np

from bbstream.connectors.prometheus import scrapes
from bbstream.connectors.prometheus.client import Client, TooLarge, Unavailable, minute_of, over
from bbstream.connectors.prometheus.counter_checks import CounterChecks
from bbstream.connectors.prometheus.options import ReadOptions
from bbstream.connectors.prometheus.rises import NO_RISES, STALE, Rises, take_rises, whole_until
from bbstream.connectors.prometheus.samples import (
    Ints,
    Result,
    Samples,
    decode,
    fetch_soon,
    run_starts,
)
from bbstream.connectors.prometheus.series import (
    FORGET_AFTER,
    MAX_SERIES,
    SeriesTable,
    merge_replicas,
)
from bbstream.errors import BbstreamError
from bbstream.spec.durations import format_duration

logger = logging.getLogger(__name__)

WARM_UP = 2 * STALE  # read this much before the start, to learn each counter's first value
_RANGE_SAMPLES, _BYTES_PER_SAMPLE = 300_000, 25
_SHORTEST_RANGE, _LONGEST_RANGE = 1000, FORGET_AFTER // 2
_USUAL_INTERVAL = 15_000
_LARGEST_VALUE = 2.0**53  # a float can't hold every whole number above this


class Range(NamedTuple):
    rises: Rises
    is_newest: bool  # Prometheus has nothing later that is ready to be read
    failing: str | None  # says which jobs' scrapes were failing at the range's end


class _Request(NamedTuple):
    """A pending query for the range `start` to `stop`, padded to run from `first` to `last`."""

    start: int
    stop: int
    is_newest: bool
    first: int
    last: int
    results: Future[list[Result]]


class RangeReader:
    """Reads samples from `time` on, a range at a time. Increases before `since` aren't counted.

    If `read` raises `Unavailable`, nothing has been lost, and it may be called again.
    """

    def __init__(
        self,
        client: Client,
        selectors: Sequence[str],
        options: ReadOptions,
        table: SeriesTable,
        since: int,
        time: int,
    ) -> None:
        self.table, self.since, self.time = table, since, time
        self._client, self._selectors, self._options = client, selectors, options
        self._length = self._longest = _LONGEST_RANGE
        self._counters = CounterChecks(client, table, options)
        chosen = re.findall(r"(\w+)\s*=\s*['\"`]", " ".join(selectors))
        self._pool_labels = {*options.keys, *chosen}
        self._next: _Request | None = None
        self._is_in_gap = False  # true while reading empty ranges that are known to end in samples
        self._newest = int(table.last["time"].max(initial=0))  # the time of the newest sample

    def check(self, now: int) -> set[str]:
        """Fail unless the selectors match counters, and not too many. Return the metrics' names."""
        start, client = max(0, min(self.time, now) - FORGET_AFTER), self._client
        names = self._counters.check_names(self._selectors, start, now)
        queries = [_series_count(selector, STALE) for selector in self._selectors]
        ends = {now, min(now, self.time + WARM_UP)}
        series = max(sum(client.number(query, end) for query in queries) for end in ends)
        _check_size(series)
        self._resize(series * self._length / _USUAL_INTERVAL, self._length)
        return names

    def read(self, end: int) -> Range:
        """Read the next range, which stops at `end` or sooner."""
        while True:
            try:
                return self._read(end)
            except Unavailable as error:
                self._next = None
                if not isinstance(error, TooLarge) or self._length <= _SHORTEST_RANGE:
                    raise
                self._length = self._longest = max(_SHORTEST_RANGE, self._length // 2)

    def _read(self, end: int) -> Range:
        table, start = self.table, self.time
        request, self._next = self._next, None
        if request is None or request.start < start:
            request = self._ask(start, end)
        results, stop, is_newest = request.results.result(), request.stop, request.is_newest
        if size := sum(len(result.values) for result in results) / _BYTES_PER_SAMPLE:
            self._resize(size, request.last - request.first)
            if stop + self._length < end:  # fetch the next range while we count this one
                self._next = self._ask(stop, end)
        samples, replicas = self._decoded(results)
        up = scrapes.read_up(self._client, table, self._options, start - STALE, request.last)
        worked = up.take(up.value > 0)
        newest = int(max(samples.time.max(initial=0), worked.time.max(initial=0)))
        if newest >= start:
            stop, self._is_in_gap = min(stop, newest + 1), False
        elif is_newest or not self._passes_gap(stop, end):
            stop, is_newest, self._next = start, True, None

        # All requests are done, so an outage can't leave `table` with half of this range.
        seen = samples.plus(worked)
        pools = scrapes.pools(table, self._pool_labels)
        zeros = self._unseen(pools, seen, up.take(up.value == 0), start, stop)
        is_new = (seen.time < stop) & (seen.time > table.last["time"][seen.series])
        is_new &= seen.time >= self.since - WARM_UP
        if is_newest:
            is_new &= seen.time <= whole_until(table, seen)[seen.series]
        seen = seen.take(is_new)
        if replicas is not None:
            replicas = np.r_[replicas, np.zeros_like(worked.series)]
            seen = merge_replicas(table, seen, replicas[is_new])
        rises = self._dated(take_rises(table, seen, self.since - WARM_UP), start).plus(zeros)
        self._warn_of_gap(seen)
        self.time = max(stop, self.time)
        failing = scrapes.failing(table, pools, up) if is_newest else None
        return Range(rises, is_newest, failing)

    def _ask(self, start: int, end: int) -> _Request:
        stop = min(start + self._length, end)
        is_newest = stop == end
        # Pad the newest range: back to catch late samples, and ahead to see if scraping goes on.
        first = start - min(STALE, self._length) * is_newest
        last = stop + min(self._options.grace, self._length) * is_newest
        results = fetch_soon(self._client, self._selectors, first, last)
        return _Request(start, stop, is_newest, first, last, results)

    def _decoded(self, results: Sequence[Result]) -> tuple[Samples, Ints | None]:
        """Decode the samples, and which Prometheus replica took each (None with no replicas)."""
        table = self.table
        _check_size(len(results))
        series, replicas = table.number(results)
        order = np.lexsort((table.traits["bound"][series], table.traits["family"][series]))
        series, replicas = series[order], replicas[order]
        results = [results[each] for each in order.tolist()]
        numbered = decode(results, np.arange(len(results)))
        samples = numbered._replace(series=series[numbered.series])
        self._counters.check_samples(results, series, samples)
        is_count = (samples.value >= 0) & (samples.value < _LARGEST_VALUE)
        if not is_count.all():
            self._options.warnings.add(
                "some samples are NaN, negative or over 2^53, and are skipped"
            )
        samples = samples._replace(value=np.floor(samples.value)).take(is_count)
        if run_starts(series).all() and not replicas.any():
            return samples, None
        return samples, replicas[numbered.series[is_count]]

    def _passes_gap(self, start: int, end: int) -> bool:
        """Whether any sample follows an empty range. On a fresh start, move `time` up to it."""
        length, up = self._length, scrapes.up_selector(self.table, self.time)
        while start < end and not self._is_in_gap:
            stop = min(start + length, end)
            queries = [_series_count(selector, stop - start) for selector in self._selectors]
            queries += [f"max(max_over_time({over(up, stop - start)}))"] if up else []
            self._is_in_gap = any(self._client.number(query, stop) for query in queries)
            if self._is_in_gap and not self.table.last["time"].any():
                self.time = start
            start, length = stop, min(2 * length, 64 * self._longest, FORGET_AFTER)
        return self._is_in_gap

    def _unseen(
        self, pools: scrapes.Pools, seen: Samples, failed: Samples, start: int, stop: int
    ) -> Rises:
        if not ((window := self._options.window) and self._options.judges_silence):
            return NO_RISES
        first, last = (window.step_of(max(time, self.since) * 1000) + 1 for time in (start, stop))
        ends = window.start(np.arange(first, last)) // 1000
        return scrapes.unseen(self.table, pools, seen, failed, ends)

    def _dated(self, rises: Rises, start: int) -> Rises:
        """Drop the rises before `since`. With a window, a rise before `start` counts at `start`."""
        if rises.time.min(initial=2**62) >= max(start, self.since):
            return rises
        rises = rises.take(rises.time >= self.since)
        if self._options.window and (rises.time < start).any():
            self._options.warnings.add(
                f"some samples reach Prometheus over {format_duration(self._options.grace * 1000)} "
                "after their time, so they count in a later window. Raise the window's `grace`"
            )
            return rises._replace(time=np.maximum(rises.time, start))
        return rises

    def _warn_of_gap(self, seen: Samples) -> None:
        """Warn of a long time with no samples, as Prometheus silently drops old history."""
        if not len(seen.time):
            return
        start, end = max(self._newest, self.since), int(seen.time.min())
        if end - start > (FORGET_AFTER if self._newest else WARM_UP):
            logger.warning(
                "%s has no samples from %s to %s, so nothing is counted for that time. It may "
                "keep less history than that.",
                self._client.name,
                minute_of(start),
                minute_of(end),
            )
        self._newest = max(self._newest, int(seen.time.max()))

    def _resize(self, samples: float, length: int) -> None:
        """Choose the next range's length, given that `length` milliseconds held so many `samples`.

        `_longest` shrinks if a query is too large, but regrows, as the server may have been busy.
        """
        self._longest = min(self._longest * 9 // 8, _LONGEST_RANGE)
        fitting = length * _RANGE_SAMPLES / max(samples, 1)
        self._length = int(max(_SHORTEST_RANGE, min(fitting, 4 * self._length, self._longest)))


def _series_count(selector: str, length: int) -> str:
    """The query for how many series have a sample in the last `length` milliseconds."""
    return f"count(last_over_time({over(selector, length)}))"


def _check_size(series: float) -> None:
    if series > MAX_SERIES:
        raise BbstreamError(
            f"The selectors match {series:,.0f} series, and the limit is {MAX_SERIES:,}. "
            "Narrow them by labels, or share them out among several specs."
        )
