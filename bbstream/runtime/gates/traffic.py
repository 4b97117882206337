"""What a gate needs to know of the input that the reports don't say: when each key had events, and
which records were rejected.

A key's timeline is saved with the counts, as the entry ["traffic", KEY], so that a restart can't
hide its rejects or a ramp. Only arms and keys with rejects have a timeline. In a run that has an
end, a windowed key's activity is saved too.
"""

import math
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import orjson
import polars as pl
from numpy.typing import ArrayLike

from bbstream.bayes.arrays import Floats, Ints
from bbstream.clock import Clock
from bbstream.connectors.protocols import Change
from bbstream.engine import Key, keys_in, reading_state
from bbstream.events.model import NO_STAMP, Events, grouping_columns, key_columns, keys_of
from bbstream.events.outcomes import rejects_by_outcome
from bbstream.runtime.gates.timeline import (
    REJECTED,
    START,
    UNDATED,
    WIDTH,
    StratumTimelines,
    Timeline,
)
from bbstream.spec.conditions import subjects
from bbstream.spec.durations import SECOND, UNITS
from bbstream.spec.model import Spec
from bbstream.stored import stored_json

_ENTRY = '["traffic",'
# Past this many timelines, the rejects of a key with no accepted events go under an all-null key.
_MOST_TIMELINES = 10_000
# A timeline with no new reject is saved only this often: a gate can do without its newest counts.
_SECONDS_BETWEEN_SAVES = 60
_AHEAD = UNITS["h"]  # a reject dated more than this far in the future is treated as undated
_SMALL_BATCH = 1_000
_ARM_RESOLUTION, _REJECT_RESOLUTION = 32, 8
_LATE = "its windows have closed"  # a reject whose reason ends with these words was a late event


class Activity(NamedTuple):
    """The times of a key's first and last records, and how many records it has had."""

    first: int
    last: int
    records: int


class Traffic:
    """Each key's event times and rejects. The pipeline's thread adds to them, and any may read."""

    def __init__(self, spec: Spec, clock: Clock, *, is_judged: bool, has_end: bool) -> None:
        """Unless this process judges a gate (`is_judged`), keep only what a later run will need.

        A reject may come before any event has given a time. A run that `has_end` counts that reject
        in every window, and an endless run dates it by the clock.
        """
        self.spec, self._clock = spec, clock
        self._is_judged, self._has_end = is_judged, has_end
        self._columns = key_columns(spec)
        self._strata = list(grouping_columns(spec)) if spec.stratify else []
        # Whether filtered records move `oldest` and `newest`. They don't if `where` picks a period.
        self._heeds_filtered = not (
            spec.per or (spec.time and spec.where and spec.time.field in subjects(spec.where))
        )
        self.oldest: int | None = None  # the times of the input's first and last records
        self.newest: int | None = None
        self.dated = self.undated = 0  # how many accepted events had a time, and how many had none
        step = spec.window.step if spec.window else SECOND
        self.ticks_per_step = 2 ** max(0, math.ceil(math.log2(step / SECOND)))
        self.tick_length = step / self.ticks_per_step
        self._events = self._records = 0  # under `each`: accepted events, and their source records
        self._waiting: list[tuple[pl.DataFrame, Ints, int]] = []  # (events, their times, when read)
        self._arrivals: dict[Key, int] = {}
        self._activity: dict[Key, Activity] = {}
        self._timelines: dict[Key, Timeline] = {}
        self._by_stratum: defaultdict[Key, StratumTimelines] = defaultdict(StratumTimelines)
        self._with_rejects: set[Key] = set()
        self._stored: set[Key] = set()  # the keys that have a saved entry
        self._unsaved: set[Key] = set()  # the keys to save in the next commit
        self._stale: set[Key] = set()  # the keys whose changes can wait for a later commit
        self._saved_at = clock.monotonic()
        self._lock = threading.Lock()

    # Adding to the evidence

    def see(self, events: Events) -> None:
        """Count a batch. Small ones wait for `flush`: Polars is as slow on one row as on many."""
        spec, now = self.spec, self._clock.now()
        if events.rejected.height:
            self.flush()
            with self._lock:
                self._see_rejects(events, now)
        if events.sources is not None:
            self._events += events.accepted.height
            self._records += len(set(events.records_of(events.accepted["row"])))
        if self._is_judged or spec.compare or (spec.window and self._has_end):
            if events.filtered.height and self._heeds_filtered and (spec.compare or self._is_timed):
                self._note_times(events.times(events.filtered))
            self._waiting.append((events.accepted, events.times(), now))
            if events.accepted.height > _SMALL_BATCH or now - self._waiting[0][2] > SECOND:
                self.flush()
        elif self._is_timed:
            self._note_times(events.times())

    def flush(self) -> None:
        if waiting := self._waiting:
            self._waiting = []
            frames, times, arrivals = zip(*waiting, strict=True)
            accepted = pl.concat(frames, how="diagonal_relaxed") if frames[1:] else frames[0]
            columns = [each for each in accepted.get_columns() if each.name != "at"]
            dated = pl.DataFrame([*columns, _dated(np.concatenate(times))])
            with self._lock:
                self._see_accepted(dated, arrivals[-1])

    def count(self, rows: pl.DataFrame) -> None:
        """Count the trials that the engine has derived from events under `per` or `cumulative`."""
        if rows.height and (self.spec.compare or (self._is_judged and self.spec.window)):
            with self._lock:
                self._count(rows.with_columns(at=_dated(rows["at"].to_numpy())))

    def forget(self, keys: Iterable[Key]) -> None:
        with self._lock:
            for key in keys:
                self._arrivals.pop(key, None)
                self._activity.pop(key, None)
                self._with_rejects.discard(key)
                self._stale.discard(key)
                self._timelines.pop(key, None)
                self._by_stratum.pop(key, None)
                if key in self._stored:
                    self._unsaved.add(key)
                else:
                    self._unsaved.discard(key)

    def idle_keys(self, before: int) -> list[Key]:
        """The keys that have had no record since that time."""
        with self._lock:
            known = self._arrivals.keys() | self._activity.keys() | self._timelines.keys()
            times = {key: self._arrivals.get(key, -NO_STAMP) for key in known}
            times |= {key: max(times[key], each.last) for key, each in self._activity.items()}
        old = (key for key, time in times.items() if time < before)
        return [key for key in old if not self.has_buckets_since(key, before)]

    # Reading the evidence

    @property
    def events_per_record(self) -> float:
        return self._events / self._records if self._records else 1

    def arrival(self, key: Key) -> int | None:
        """The time of the newest event that this process has counted for the key."""
        return self._arrivals.get(key)

    def activity(self, key: Key) -> Activity | None:
        return self._activity.get(key)

    def active_keys(self) -> list[Key]:
        with self._lock:
            return list(self._activity)

    def keys_with_rejects(self) -> set[Key]:
        """The keys that have rejects. A null in a key may be a value that could not be read."""
        with self._lock:
            return set(self._with_rejects)

    def buckets(self, key: Key) -> Floats | None:
        with self._lock:
            return timeline.buckets() if (timeline := self._timelines.get(key)) else None

    def buckets_by_stratum(self, key: Key) -> dict[Key, Floats]:
        """An arm's buckets in each stratum of `stratify by`, or none if it has too many."""
        with self._lock:
            return own.buckets() if (own := self._by_stratum.get(key)) else {}

    def has_buckets_since(self, key: Key, time: int) -> bool:
        table = self.buckets(key)
        return table is not None and table[-1, START] + table[-1, WIDTH] > self.tick(time)

    def tick(self, time: ArrayLike) -> Ints:
        """Convert times to ticks. A tick is 1 s, or less so that a window's step is 2**n ticks."""
        times, window = np.asarray(time, np.int64), self.spec.window
        if window is None:
            return times // SECOND
        steps, rest = np.divmod(times - window.offset, window.step)
        within_step = (rest / window.step * self.ticks_per_step).astype(np.int64)
        ticks: Ints = steps * self.ticks_per_step + within_step
        return ticks

    # Saving and restoring

    def restore(self, entries: Mapping[str, bytes], time: int) -> None:
        """Load saved timelines. Rejects with no time get `time`, so that they can expire."""
        with self._lock, reading_state():
            self._timelines, self._with_rejects, self._stored = {}, set(), set()
            self._unsaved, self._stale, self._waiting = set(), set(), []
            self._by_stratum.clear()
            for name in (name for name in entries if name.startswith(_ENTRY)):
                key = tuple(orjson.loads(name)[1])
                activity, rows, *by_stratum = orjson.loads(entries[name])
                self._stored.add(key)
                if by_stratum:
                    self._by_stratum[key] = StratumTimelines.restored(*by_stratum)
                if activity:
                    self._activity[key] = Activity(*activity)
                    self._note_range(*activity[:2])
                if not rows:
                    continue
                table = np.array(rows, float)
                is_undated = table[:, START] == UNDATED
                if self._is_timed and is_undated.any():
                    table[is_undated, START] = self.tick(time)
                    self._unsaved.add(key)
                self._timeline(key).add(table)
                if table[:, REJECTED:].any():
                    self._with_rejects.add(key)

    def save_all(self) -> bool:
        """Put every changed timeline in the next commit. Return whether there is any."""
        self.flush()
        self._unsaved |= self._stale
        self._stale, self._saved_at = set(), self._clock.monotonic()
        return bool(self._unsaved)

    def changes(self) -> Iterator[Change]:
        if self._clock.monotonic() - self._saved_at >= _SECONDS_BETWEEN_SAVES:
            self.save_all()
        for key in self._unsaved:
            table, activity = self.buckets(key), self._activity.get(key)
            value: list[Any] = [list(activity or ()), [] if table is None else table.tolist()]
            with self._lock:
                value += [own.saved()] if (own := self._by_stratum.get(key)) else []
            name = orjson.dumps(["traffic", key]).decode()
            yield name, stored_json(value) if any(value) else None

    def mark_saved(self) -> None:
        self._stored -= self._unsaved
        self._stored.update(k for k in self._unsaved if k in self._timelines or k in self._activity)
        self._unsaved = set()

    @property
    def _is_timed(self) -> bool:
        """Whether the counts depend on the events' times, as under `window` or `decay`."""
        return bool(self.spec.window or self.spec.halflife)

    def _timeline(self, key: Key) -> Timeline:
        if key not in self._timelines:
            resolution = _ARM_RESOLUTION if self.spec.compare else _REJECT_RESOLUTION
            self._timelines[key] = Timeline(resolution)
        return self._timelines[key]

    def _see_accepted(self, accepted: pl.DataFrame, now: int) -> None:
        spec = self.spec
        self.undated += accepted["at"].null_count()
        self.dated += accepted["at"].count()
        if self._is_judged:
            at = accepted["at"]
            dated = accepted.with_columns(at.fill_null(now)) if at.has_nulls() else accepted
            for key, time in self._by_key(dated, "max"):
                self._arrivals[key] = max(min(time, now), self._arrivals.get(key, -NO_STAMP))
        if not (spec.compare or self._is_timed):
            return
        if spec.per:
            self._note_activity(accepted.filter("is_trial"))
        elif spec.is_cumulative:
            self._note_times(accepted["at"])
        else:
            self._count(accepted)

    def _count(self, rows: pl.DataFrame) -> None:
        self._note_times(rows["at"])
        if not self.spec.per:  # a row with no trials doesn't show that its key is active
            has_trials = rows["successes"].to_numpy() + rows["failures"].to_numpy() > 0
            self._note_activity(rows if has_trials.all() else rows.filter(has_trials))
        if self.spec.compare and rows["at"].null_count() < rows.height:
            rows = rows.with_columns(rejected=0, broken=0)
            for key, table in self._tables(rows, self._columns):
                self._timeline(key).add(table)
                self._stale.add(key)
            # A `test` block may give counts directly, and those rows have no `stratify` columns.
            if self._strata and self._strata[0] in rows:
                self._count_by_stratum(rows)

    def _count_by_stratum(self, rows: pl.DataFrame) -> None:
        keys = keys_of(rows.select(self._columns).unique(), self._columns)
        if not all(self._by_stratum[key].is_full for key in keys):
            width = len(self._columns)
            for name, table in self._tables(rows, [*self._columns, *self._strata]):
                self._by_stratum[name[:width]].add(name[width:], table)

    def _see_rejects(self, events: Events, now: int) -> None:
        rows = rejects_by_outcome(self.spec, events.rejected)
        absent = (pl.lit(None, pl.String).alias(name) for name in self._columns if name not in rows)
        is_broken = np.zeros(rows.height, bool)
        if events.sources is not None:
            is_broken = np.bincount(events.sources)[events.records_of(rows["row"])] == 1
        rows = rows.with_columns(
            *absent, at=_dated(events.times(rows), now + _AHEAD), broken=is_broken
        )
        arrived = self._times_so_far(events)
        if self._heeds_filtered:
            self._note_times(rows["at"])
        rows = rows.filter(~pl.col("is_harmless"))
        if not self.spec.per:
            self._note_activity(rows, only_known=True)
        rows = rows.with_columns(successes=0, failures=0, rejected=~pl.col("broken"))
        # Give a late event the newest time seen before it, as its own windows are no longer judged.
        own = pl.when(~pl.col("reason").str.ends_with(_LATE)).then("at")
        fallback = pl.lit(None if self._has_end else now, pl.Int64)
        rows = rows.with_columns(at=pl.coalesce(own, arrived.gather(rows["row"]), fallback))
        for key, table in self._tables(rows, self._columns):
            is_known = key in self._timelines or key in self._arrivals
            kept = key if is_known or len(self._timelines) < _MOST_TIMELINES else (None,) * len(key)
            self._timeline(kept).add(table)
            self._with_rejects.add(kept)
            self._unsaved.add(kept)

    def _times_so_far(self, events: Events) -> pl.Series:
        """For each row of the batch, the newest time of the events before it, if there were any."""
        rows = events.accepted["row"].to_numpy()
        size = max(rows.max(initial=0), events.rejected["row"].to_numpy().max()) + 1
        times = np.full(size, -NO_STAMP if self.newest is None else self.newest)
        own = events.times()
        times[rows] = np.where(own < NO_STAMP, np.maximum(own, times[0]), times[0])
        so_far = np.maximum.accumulate(times)
        return _dated(np.where(so_far > -NO_STAMP, so_far, NO_STAMP))

    def _note_times(self, times: Ints | pl.Series) -> None:
        known = times.drop_nulls().to_numpy() if isinstance(times, pl.Series) else times
        if len(known := known[known < NO_STAMP]):
            self._note_range(int(known.min()), int(known.max()))

    def _note_range(self, first: int, last: int) -> None:
        self.oldest = first if self.oldest is None else min(first, self.oldest)
        self.newest = last if self.newest is None else max(last, self.newest)

    def _note_activity(self, rows: pl.DataFrame, *, only_known: bool = False) -> None:
        self._note_times(rows["at"])
        rows = rows.drop_nulls("at") if rows["at"].has_nulls() else rows
        for key, first, last, records in self._by_key(rows, "min", "max", "len"):
            if self._has_end:
                self._stale.add(key)
            if old := self._activity.get(key):
                first, last = min(first, old.first), max(last, old.last)
                self._activity[key] = Activity(first, last, records + old.records)
            elif not only_known or len(self._activity) < _MOST_TIMELINES:
                self._activity[key] = Activity(first, last, records)

    def _by_key(self, rows: pl.DataFrame, *sums: str) -> Iterator[tuple[Any, ...]]:
        """Yield each key with the `sums` of its times: ("min", "len") gives (key, first, count)."""
        if rows.is_empty():
            return iter(())
        if rows.height > _SMALL_BATCH and self._columns:
            asked = {name: getattr(pl.col("at"), name)() for name in sums}
            table = rows.group_by(self._columns).agg(**asked)
            values = (table[name].to_list() for name in sums)
            return zip(keys_of(table, self._columns), *values, strict=True)
        (keys, indexes), times = keys_in(rows, self._columns), rows["at"].to_numpy()
        first, last = np.full(len(keys), NO_STAMP), np.full(len(keys), -NO_STAMP)
        np.minimum.at(first, indexes, times)
        np.maximum.at(last, indexes, times)
        found = {"min": first, "max": last, "len": np.bincount(indexes)}
        return zip(keys, *(found[name].tolist() for name in sums), strict=True)

    def _tables(self, rows: pl.DataFrame, columns: list[str]) -> Iterator[tuple[Key, Floats]]:
        """The rows for each value of these columns, as buckets that are one tick wide."""
        if rows.is_empty():
            return
        ticks = self.tick(rows["at"].fill_null(0).to_numpy()).astype(float)
        ticks[rows["at"].is_null().to_numpy()] = UNDATED
        counts = pl.col("successes", "failures", "rejected", "broken").cast(pl.Float64)
        by = [*columns, "start"]
        summed = rows.with_columns(start=ticks).group_by(by).agg(counts.sum()).sort(by)
        table = summed.select("start", pl.lit(1.0), counts).to_numpy()
        firsts = [0]
        if columns:
            is_first = summed.select(pl.struct(columns).is_first_distinct()).to_series()
            firsts = is_first.arg_true().to_list()
        bounds = pairwise([*firsts, len(table)])
        for key, (start, end) in zip(keys_of(summed[firsts], columns), bounds, strict=True):
            yield key, table[start:end].copy()


def _dated(times: Ints, latest: int = NO_STAMP - 1) -> pl.Series:
    """The times, with null for those that are unknown or after the `latest`."""
    series, is_unknown = pl.Series("at", times, pl.Int64), times > latest
    return series.set(pl.Series(is_unknown), None) if is_unknown.any() else series
