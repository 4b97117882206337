"""Tumbling and hopping windows.

An event belongs to a run of consecutive windows, so it is stored twice: added at the first of them
and taken away after the last. Those differences are the panes, and a window's counts are the sum of
all panes up to its own. An event therefore costs the same however many windows overlap, closing a
window costs one addition per key, and a late event simply enters at the first window still open.
"""

import heapq
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from itertools import groupby

import polars as pl

from bbstream.engine.counts import Group, Key, KeyCounts
from bbstream.engine.emit import Due
from bbstream.engine.protocols import Entry
from bbstream.engine.segments import event_count
from bbstream.events.model import key_columns, keys_of
from bbstream.spec.model import Spec, Window

_Counts = tuple[int, int, int]  # events, successes, failures
_NOTHING = (0, 0, 0)
_NEVER = -(2**62)


class Windows:
    """An `Aggregator`."""

    kinds: tuple[str, ...] = ("pane", "window")

    def __init__(self, spec: Spec, window: Window) -> None:
        self.spec = spec
        self._window = window
        self._panes: dict[int, dict[Key, _Counts]] = {}
        self._pane_heap: list[int] = []
        # The window that each key last reported, and its counts there.
        self._latest: dict[Key, tuple[int, _Counts]] = {}
        # Each key's last pane, after which it is forgotten.
        self._last_pane: dict[Key, int] = {}
        self._arms: dict[Key, set[Key]] = {}
        self._unsaved: set[tuple[int | None, Key]] = set()
        self._closed_before = _NEVER
        self._time = _NEVER
        # The window being reported, and the keys that it has yet to report.
        self._closing = _NEVER
        self._queued: deque[list[Key]] = deque()

    def __len__(self) -> int:
        return len(self._last_pane)

    @property
    def has_due(self) -> bool:
        return bool(self._queued) or self._next_window() is not None

    @property
    def can_save(self) -> bool:
        return True

    @property
    def unsaved(self) -> int:
        return len(self._unsaved)

    @property
    def horizon(self) -> int:
        return self._window.end(max(self._panes)) + self._window.grace if self._panes else _NEVER

    def add(self, accepted: pl.DataFrame) -> None:
        columns = key_columns(self.spec)
        summed = accepted.group_by("enters", "leaves", *columns).agg(
            event_count(accepted), pl.col("successes", "failures").cast(pl.Int64).sum()
        )
        counts = summed.select("enters", "leaves", "events", "successes", "failures").iter_rows()
        for key, (enters, leaves, events, successes, failures) in zip(
            keys_of(summed, columns), counts, strict=True
        ):
            self._add(enters, key, (events, successes, failures))
            self._add(leaves, key, (-events, -successes, -failures))

    def retract(self, accepted: pl.DataFrame) -> Collection[Key]:
        self.add(accepted.with_columns(-pl.col("successes", "failures"), events=-1))
        return ()  # a key goes when its last pane does

    def edit(self, spec: Spec) -> None:
        self.spec = spec

    def release(self, due: Due) -> None:
        self._time = max(self._time, due.watermark)
        watermark = max(due.watermark, self.horizon) if due.all_windows else due.watermark
        self._closed_before = max(self._closed_before, self._window.first_open(watermark))

    def take(self) -> Iterator[Group]:
        while self._queued or self._queue_next_window():
            if group := self._report(self._queued.popleft()):
                yield group

    def recall(self) -> Iterator[Group]:
        for keys in _grouped(self._latest, self.spec.compare is not None):
            yield [self._counts(key, *self._latest[key], is_fresh=False) for key in keys]

    def group_of(self, key: Key) -> Collection[Key]:
        return self._arms.get(key[:-1], ()) if self.spec.compare else [key]

    def entries(self, keys: Collection[Key] | None = None) -> Iterator[Entry]:
        tables: list[tuple[int | None, Collection[Key]]] = [(None, self._latest)]
        for pane, held in [*tables, *self._panes.items()]:
            chosen = held if keys is None else (key for key in keys if key in held)
            yield from (self._entry(pane, key) for key in chosen)

    def changes(self) -> Iterator[Entry]:
        return (self._entry(pane, key) for pane, key in self._unsaved)

    def mark_saved(self) -> None:
        self._unsaved = set()

    def restore(self, entries: Iterable[Entry]) -> None:
        for (kind, fields, *pane), value in entries:
            if kind == "pane":
                self._add(pane[0], tuple(fields), value)
            else:
                self._latest[tuple(fields)] = (value[0], tuple(value[1]))
        self.mark_saved()

    def _entry(self, pane: int | None, key: Key) -> Entry:
        if pane is None:
            return ("window", key), self._latest.get(key)
        return ("pane", key, pane), self._panes.get(pane, {}).get(key)

    def _add(self, pane: int, key: Key, counts: _Counts) -> None:
        if pane not in self._panes:
            heapq.heappush(self._pane_heap, pane)
        keys = self._panes.setdefault(pane, {})
        keys[key] = _plus(keys.get(key, _NOTHING), counts)
        if self.spec.compare:
            self._arms.setdefault(key[:-1], set()).add(key)
        self._last_pane[key] = max(self._last_pane.get(key, pane), pane)
        self._unsaved.add((pane, key))

    def _next_window(self) -> int | None:
        """The earliest closed window that has something to report. Empty stretches are skipped."""
        if self._closing + 1 >= self._closed_before:
            return None
        if self._latest and self._closing != _NEVER:
            return self._closing + 1
        after_latest = (window + 1 for window, _ in self._latest.values())
        earliest = min((*after_latest, *self._pane_heap[:1]), default=self._closed_before)
        return earliest if earliest < self._closed_before else None

    def _queue_next_window(self) -> bool:
        window = self._next_window()
        if window is None:
            return False
        # After a restart, some keys may have reported this window already.
        keys = {key for key, (reported, _) in self._latest.items() if reported < window}
        keys.update(self._panes.get(window, ()))
        self._closing = window
        self._queued.extend(_grouped(keys, self.spec.compare is not None))
        return True

    def _report(self, keys: list[Key]) -> Group:
        window = self._closing
        end = self._window.end(window)
        reports_silence = bool(self.spec.alerts) and end <= self._time
        group = []
        for key in keys:
            before = self._latest.pop(key, (0, _NOTHING))[1]
            counts = _plus(before, self._free_pane(window, key))
            self._unsaved.add((None, key))
            if counts[0]:
                self._latest[key] = (window, counts)
            if counts[0] or (reports_silence and before[0]):
                group.append(self._counts(key, window, counts, is_fresh=True))
        return group

    def _counts(self, key: Key, window: int, counts: _Counts, *, is_fresh: bool) -> KeyCounts:
        newest_step_ends = self._window.start(self._last_pane.get(key, window))
        is_tail = window > self._window.first_holding(newest_step_ends - 1)
        return KeyCounts(key, *counts, is_fresh, window, None, is_tail)

    def _free_pane(self, pane: int, key: Key) -> _Counts:
        if key not in self._panes.get(pane, ()):
            return _NOTHING
        counts = self._panes[pane].pop(key)
        if not self._panes[pane]:
            del self._panes[heapq.heappop(self._pane_heap)]
        if self._last_pane[key] == pane:
            self._drop(key)
        self._unsaved.add((pane, key))
        return counts

    def _drop(self, key: Key) -> None:
        del self._last_pane[key]
        if self.spec.compare:
            self._arms[key[:-1]].remove(key)
            if not self._arms[key[:-1]]:
                del self._arms[key[:-1]]


def _plus(left: _Counts, right: _Counts) -> _Counts:
    return left[0] + right[0], left[1] + right[1], left[2] + right[2]


def _grouped(keys: Iterable[Key], has_arms: bool) -> list[list[Key]]:
    """Keys in a fixed order, with the arms of each comparison together."""
    ordered = sorted(keys, key=str)  # as text, because None and str don't compare
    if has_arms:
        return [list(arms) for _, arms in groupby(ordered, lambda key: key[:-1])]
    return [[key] for key in ordered]
