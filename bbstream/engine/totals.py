"""Counts over all history, or fading with `decay`.

Counts and reports wait in four places:

- `_deferred` has batches that are summed in Polars but not yet added to their keys. Whatever reads
  a key calls `_flush` first.
- `_counting` has the rest of a batch under `emit every N events`. It is counted only as its reports
  are taken, because with many arms they would not all fit in memory.
- `_pending_reports` has the counts at which `emit every N events` fell due in mid-batch. No saved
  state could give them again, so they go out first, and nothing is saved until they have. Keys
  that were forgotten wait among them.
- `_queued` has keys to report with the counts that they have when their turn comes. A key's entry
  shows that it is still to be reported, so this queue is not saved.
"""

import heapq
import math
from bisect import insort
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from itertools import pairwise, starmap
from operator import lt
from typing import Any

import msgspec
import numpy as np
import polars as pl

from bbstream.engine.counts import Forgotten, Group, Key, KeyCounts
from bbstream.engine.emit import Due
from bbstream.engine.protocols import Entry, Stateful
from bbstream.engine.rows import Item, Totalled
from bbstream.engine.segments import Subtotals, lives, segments
from bbstream.engine.watermark import BEGINNING
from bbstream.engine.weighing import Weighing
from bbstream.events.model import key_columns, keys_of
from bbstream.events.warnings import InputWarning
from bbstream.spec.model import EveryEvents, Spec


class _Total(msgspec.Struct, eq=False, gc=False):
    """One key's counts. There may be millions, so this is a C struct, hashed by identity and hidden
    from the garbage collector. Hiding is safe while no total is in a reference cycle."""

    key: Key
    revision: str  # the spec's revision at the last report. If it has changed, a report is due
    events: int = 0
    successes: float = 0
    failures: float = 0
    newest: int | None = 0  # newest event time; None if `forget` was added and no time is known yet
    reported: int = 0  # `events` at the last report
    is_removed: bool = False  # a removed total may still be in a queue or on the heap
    is_unsaved: bool = False

    def add_fading(self, successes: float, failures: float, time: int, halflife: int) -> None:
        before = self.newest if self.events and self.newest is not None else time
        newest = max(before, time)
        old = 2 ** ((before - newest) / halflife) if self.events else 0.0
        new = 2 ** ((time - newest) / halflife)
        self.successes = self.successes * old + successes * new
        self.failures = self.failures * old + failures * new
        self.newest = newest


class Totals:
    """The `Aggregator` for a spec with no `window`. It puts off adding batches to their keys, for
    speed, but only while they can't take it past `max_keys`."""

    kinds: tuple[str, ...] = ("total",)
    horizon = BEGINNING

    def __init__(
        self,
        spec: Spec,
        max_keys: int,
        on_forget: Callable[[Key], None],
        weighing: Weighing | None,
        batch_size: Callable[[], int],
    ) -> None:
        self._batch_size = batch_size
        self._weighing = weighing
        self.parts: tuple[Stateful, ...] = () if weighing is None else (weighing,)
        self._on_forget = on_forget
        self.spec = spec
        self._max_keys = max_keys
        self._totals: dict[Key, _Total] = {}
        self._arms: dict[Key, list[_Total]] = {}
        self.most_arms = 0  # the most arms that any `by` group has had
        self._unreported: dict[_Total, None] = {}  # a dict, as arrival order sorts faster
        self._unsaved: list[_Total] = []
        self._dropped: set[Key] = set()  # keys forgotten since the last save
        self._pending_reports: deque[Group | Forgotten] = deque()
        self._queued: deque[_Total] = deque()
        self._deferred = Subtotals(spec)
        self._counting: Iterator[None] | None = None
        # For `forget`: a heap of totals by their newest event's time. An item isn't updated when
        # events come, so its time may be too early, and is checked when it reaches the top.
        self._by_age: list[tuple[int, int, _Total]] = []

    def __len__(self) -> int:
        """The number of keys. It is only a lower bound while counts are deferred."""
        return max(len(self._totals), self._deferred.fewest_keys)

    @property
    def has_due(self) -> bool:
        return bool(self._pending_reports or self._counting or self._queued)

    @property
    def can_save(self) -> bool:
        # Under `forget`, don't save while sums are deferred, since only the end of the file shows
        # whether a key was idle for long enough to be forgotten.
        is_unsettled = self.spec.forget and self._deferred.rows
        return not (self._pending_reports or self._counting or is_unsettled)

    @property
    def unsaved(self) -> int:
        return len(self._unsaved)

    def last_seen(self) -> Iterator[tuple[Key, int | None]]:
        self._flush()
        return ((key, total.newest) for key, total in self._totals.items())

    def add(self, accepted: pl.DataFrame) -> None:
        room = self._max_keys - len(self._totals)
        if isinstance(self.spec.emit, EveryEvents) or self.has_due or room <= 0:
            self._flush()
            self._counting = self._apply(accepted)
            self._count_until(1 if self.spec.compare else math.inf)
        else:
            self._deferred.add(accepted)
            if not (self.spec.forget or self._deferred.fits(room)):
                self._flush()

    def retract(self, accepted: pl.DataFrame) -> None:
        self._flush()
        is_known = [key in self._totals for key in keys_of(accepted, key_columns(self.spec))]
        taken = accepted.filter(pl.Series(is_known, dtype=pl.Boolean))
        taken = taken.with_columns(-pl.col("successes", "failures").cast(pl.Int64))
        for key, events, successes, failures, time, _, addition in segments(
            replace(self.spec, emit=None), taken, self._events_of, self._weighing
        ):
            if events and (total := self._totals.get(key)):
                self._count(total, -events, successes, failures, time)
                if self._weighing is not None:
                    self._weighing.add(key, addition)
                total.successes, total.failures = max(total.successes, 0), max(total.failures, 0)
                total.reported = min(total.reported, total.events)
                if total.events <= 0:
                    self._forget(total)

    def edit(self, spec: Spec, alerted: Iterable[Key]) -> None:
        self._flush()
        old, self.spec, self._deferred = self.spec, spec, Subtotals(spec)
        if spec.forget and not (old.forget or old.halflife):
            for total in self._totals.values():
                total.newest = None
                self._touch(total)
        if bool(spec.forget) != bool(old.forget):
            self._by_age = []
            for total in self._totals.values():
                self._watch(total)

    def drop(self, keys: Collection[Key]) -> None:
        self._flush()
        for key in keys:
            if key in self._totals:
                self._remove(self._totals[key])
        self._pending_reports = deque(
            each
            for each in self._pending_reports
            if isinstance(each, Forgotten) or not (each and each[0].key in keys)
        )

    def release(self, due: Due) -> None:
        has_reports = due.changed or due.outdated or due.all_keys
        if has_reports:
            self._flush()
        if self.spec.forget and due.watermark > BEGINNING:
            self._forget_idle(due.watermark, self.spec.forget)
        if not has_reports:
            return
        if due.prior and not self.spec.key_fields and not self._totals:
            self._insert(_Total((), revision=""))
        if due.all_keys:
            for total in self._totals.values():
                total.revision = ""
        changed = self._unreported if due.changed else {}
        pending: Collection[_Total] = changed
        if self._queued:
            pending = dict.fromkeys(self._queued) | changed
        if due.outdated or due.all_keys:
            revision = self.spec.revision
            pending = [t for t in self._totals.values() if t.revision != revision or t in pending]
        if self.spec.compare:
            pending = {arms[0] for total in pending if (arms := self._arms.get(total.key[:-1]))}
        # Sorting holds the text of every key at once, so skip it if the keys are already in order,
        # as they often are after deferred sums.
        is_sorted = all(starmap(lt, pairwise(map(_in_order, pending))))
        self._queued = deque(pending if is_sorted else sorted(pending, key=_in_order))

    def take(self) -> Iterator[Item]:
        room = self._batch_size()
        while self._pending_reports:
            report = self._pending_reports.popleft()
            self._count_until(1)
            room -= 1 if isinstance(report, Forgotten) else len(report)
            yield report
        while self._queued:
            if self.spec.compare or self._weighing is not None:
                part: Group | Totalled = self._report(self._queued.popleft())
            else:
                count = min(max(room, 1), len(self._queued))
                part = self._report_each([self._queued.popleft() for _ in range(count)])
            if part:
                room -= len(part)
                yield part

    def recall(self, alerted: Iterable[Key]) -> Iterator[Group]:
        self._flush()
        alone = ([total] for total in self._totals.values())
        return map(self._group, self._arms.values() if self.spec.compare else alone)

    def warning(self) -> InputWarning | None:
        if self._weighing is None:
            return None
        self._flush()
        return self._weighing.warning()

    def group_of(self, key: Key) -> Collection[Key]:
        self._flush()
        return [arm.key for arm in self._arms.get(key[:-1], ())] if self.spec.compare else [key]

    def entries(self, keys: Collection[Key] | None = None) -> Iterator[Entry]:
        self._flush()
        if keys is None:
            return _entries(self._totals.values())
        return _entries(self._totals[key] for key in keys if key in self._totals)

    def changes(self) -> Iterator[Entry]:
        self._flush()
        yield from ((("total", key), None) for key in self._dropped if key not in self._totals)
        yield from _entries(total for total in self._unsaved if not total.is_removed)

    def mark_saved(self) -> None:
        for total in self._unsaved:
            total.is_unsaved = False
        self._unsaved, self._dropped = [], set()

    def restore(self, entries: Iterable[Entry]) -> None:
        revisions: dict[str, str] = {}  # so that keys share one string, to save memory
        for (_, fields), (revision, events, successes, failures, newest, reported) in entries:
            key, revision = tuple(fields), revisions.setdefault(revision, revision)
            total = self._insert(
                _Total(key, revision, events, successes, failures, newest, reported)
            )
            self._watch(total)
            if events > reported:
                self._unreported[total] = None

    def _flush(self) -> None:
        self._count_until(math.inf)
        for part in self._deferred.take_parts():
            self._counting = self._apply(part)
            self._count_until(math.inf)

    def _count_until(self, pending: float) -> None:
        while self._counting and len(self._pending_reports) < pending:
            if next(self._counting, True):
                self._counting = None

    def _apply(self, accepted: pl.DataFrame) -> Iterator[None]:
        """Count a batch, and yield after each report that falls due, so the caller can pause."""
        if not self.spec.forget:
            yield from self._sum(accepted)
            return
        for returning, rows in lives(self.spec, accepted, self._newest_of):
            for key in returning:
                self._forget(self._totals[key])
            yield from self._sum(rows)

    def _sum(self, accepted: pl.DataFrame) -> Iterator[None]:
        waiting: tuple[_Total, int] | None = None
        width = len(self.spec.group_fields)
        for key, events, successes, failures, time, due, addition in segments(
            self.spec, accepted, self._events_of, self._weighing
        ):
            # The segments of several arms can end at one report, which must wait until all are
            # added. Another outcome of the same event has a report of its own.
            if waiting and (waiting[1] != due or waiting[0].key[:width] != key[:width]):
                self._pending_reports.append(self._report(*waiting))
                yield
            total = self._totals.get(key) or self._insert(_Total(key, self.spec.revision))
            self._count(total, events, successes, failures, time)
            if self._weighing is not None:
                self._weighing.add(key, addition)
            waiting = None if due is None else (total, due)
        if waiting:
            self._pending_reports.append(self._report(*waiting))

    def _count(
        self, total: _Total, events: int, successes: float, failures: float, time: int
    ) -> None:
        if (halflife := self.spec.halflife) is None:
            total.successes += successes
            total.failures += failures
            if self.spec.forget:
                is_dated = total.events and total.newest is not None
                total.newest = max(time, total.newest or 0) if is_dated else time
        else:
            total.add_fading(successes, failures, time, halflife)
        if self.spec.forget and not total.events:
            self._watch(total)
        if total.events == total.reported:
            self._unreported[total] = None
        total.events += events
        self._touch(total)

    def _touch(self, total: _Total) -> None:
        if not total.is_unsaved:
            total.is_unsaved = True
            self._unsaved.append(total)

    def _watch(self, total: _Total) -> None:
        """Put a total on the heap from which `forget` finds idle keys."""
        if self.spec.forget:
            time = BEGINNING if total.newest is None else total.newest
            heapq.heappush(self._by_age, (time, id(total), total))

    def _forget_idle(self, time: int, after: int) -> None:
        idle = set()
        while self._by_age and time - self._by_age[0][0] > after:
            self._flush()
            total = heapq.heappop(self._by_age)[2]
            if total.is_removed or not total.events:
                continue
            if total.newest is None:
                total.newest = time
                self._touch(total)
            if time - total.newest > after:
                idle.add(total)
            else:
                self._watch(total)
        for total in sorted(idle, key=_in_order):
            self._forget(total)

    def _forget(self, total: _Total) -> None:
        self._remove(total)
        self._on_forget(total.key)
        self._pending_reports.append(Forgotten(total.key))

    def _remove(self, total: _Total) -> None:
        key = total.key
        del self._totals[key]
        total.is_removed = True
        if self.spec.compare:
            self._arms[key[:-1]].remove(total)
            if not self._arms[key[:-1]]:
                del self._arms[key[:-1]]
        self._unreported.pop(total, None)
        self._dropped.add(key)
        if self._weighing is not None:
            self._weighing.drop(key)

    def _newest_of(self, key: Key) -> int | None:
        total = self._totals.get(key)
        return total.newest if total and total.events else None

    def _events_of(self, key: Key) -> int:
        return self._totals[key].events if key in self._totals else 0

    def _insert(self, total: _Total) -> _Total:
        self._totals[total.key] = total
        if self.spec.compare:
            insort(arms := self._arms.setdefault(total.key[:-1], []), total, key=_in_order)
            self.most_arms = max(self.most_arms, len(arms))
        return total

    def _report(self, total: _Total, row: int | None = None) -> Group:
        if self.spec.compare:
            arms = self._arms.get(total.key[:-1], [])
        else:
            arms = [] if total.is_removed else [total]
        group = self._group(arms, row)
        self._mark_reported(arms)
        return group

    def _report_each(self, totals: list[_Total]) -> Totalled:
        """The reports of keys that have no arms and no effective counts."""
        totals = [total for total in totals if not total.is_removed]
        columns: list[list[Any]] = [
            [t.key for t in totals],
            [t.events for t in totals],
            [t.successes for t in totals],
            [t.failures for t in totals],
            [t.events > t.reported for t in totals],
        ]
        self._mark_reported(totals)
        return Totalled(columns, np.float64 if self.spec.halflife else np.int64)

    def _mark_reported(self, totals: list[_Total]) -> None:
        revision = self.spec.revision
        for total in totals:
            total.reported, total.revision = total.events, revision
            self._unreported.pop(total, None)
            self._touch(total)

    def _group(self, arms: list[_Total], row: int | None = None) -> Group:
        group = [
            KeyCounts(t.key, t.events, t.successes, t.failures, t.events > t.reported, None, row)
            for t in arms
        ]
        if self._weighing is not None:
            weighed = zip(group, self._weighing.effective([arm.key for arm in arms]), strict=True)
            return [counts._replace(effective=effective) for counts, effective in weighed]
        if self.spec.halflife and len(arms) > 1:
            return _faded_together(group, [arm.newest or 0 for arm in arms], self.spec.halflife)
        return group


def _faded_together(arms: Group, newest: list[int], halflife: int) -> Group:
    """Fade all arms to the newest one's time, or a silent arm would keep its full weight."""
    weights = (2 ** ((time - max(newest)) / halflife) for time in newest)
    return [
        arm._replace(successes=arm.successes * weight, failures=arm.failures * weight)
        for arm, weight in zip(arms, weights, strict=True)
    ]


def _entries(totals: Iterable[_Total]) -> Iterator[Entry]:
    for t in totals:
        value = t.revision, t.events, t.successes, t.failures, t.newest, t.reported
        yield ("total", t.key), value


def _in_order(total: _Total) -> str:
    return str(total.key)  # as text, because None and str don't compare
