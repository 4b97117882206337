"""Tumbling and hopping windows. Window w is [w * step, w * step + size).

An event belongs to a run of consecutive windows, so it is stored twice: added at the first of them
and taken away after the last. Those differences are the panes, and a window's counts are the sum of
all panes up to its own. An event therefore costs the same however many windows overlap, closing a
window costs one addition per key, and a late event simply enters at the first window still open.
"""

import heapq
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import polars as pl

from bbstream.engine.moments import Entry, Group, Key, Moment
from bbstream.engine.segments import event_count, keys_of
from bbstream.events.model import key_columns
from bbstream.spec.model import Spec, Window

_Counts = tuple[int, int, int]  # events, successes, failures
_NOTHING = (0, 0, 0)
_NEVER = -(2**62)


class Windows:
    def __init__(self, spec: Spec, window: Window) -> None:
        self.spec = spec
        self._window = window
        self._panes: dict[int, dict[Key, _Counts]] = {}
        self._pane_heap: list[int] = []
        # The window that each key last reported, and its counts there.
        self._latest: dict[Key, tuple[int, _Counts]] = {}
        # Each key's last pane, after which it is forgotten.
        self._last_pane: dict[Key, int] = {}
        self._unsaved: set[tuple[int | None, Key]] = set()
        self._closed_before = _NEVER
        self._time = _NEVER
        # The window being reported, and the keys that it has yet to report.
        self._closing = _NEVER
        self._queued: deque[list[Key]] = deque()

    def __len__(self) -> int:
        return len(self._last_pane)

    @property
    def is_behind(self) -> bool:
        return bool(self._queued) or self._next_window() is not None

    @property
    def can_save(self) -> bool:
        return True

    @property
    def unsaved(self) -> int:
        return len(self._unsaved)

    def count(self, accepted: pl.DataFrame, watermarks: pl.Series) -> pl.DataFrame:
        """Count each event in its windows that were open at its watermark. Return the late."""
        size, step, grace = self._window.size, self._window.step, self._window.grace
        time = accepted["time"]
        first = pl.max_horizontal(time - size, watermarks - (size + grace)) // step + 1
        spans = accepted.with_columns(first=first, past=time // step + 1)
        is_late = spans["first"] >= spans["past"]
        columns = key_columns(self.spec)
        summed = (
            (spans.filter(~is_late) if is_late.any() else spans)
            .group_by("first", "past", *columns)
            .agg(event_count(spans), pl.col("successes", "failures").cast(pl.Int64).sum())
        )
        counts = summed.select("first", "past", "events", "successes", "failures").iter_rows()
        for key, (enters, leaves, events, successes, failures) in zip(
            keys_of(summed, columns), counts, strict=True
        ):
            self._add(enters, key, (events, successes, failures))
            self._add(leaves, key, (-events, -successes, -failures))
        return accepted.filter(is_late)

    def edit(self, spec: Spec) -> None:
        self.spec = spec

    def close_until(self, watermark: int) -> None:
        self._time = max(self._time, watermark)
        last = (watermark - self._window.size - self._window.grace) // self._window.step
        self._closed_before = max(self._closed_before, last + 1)

    def close_all(self, newest: int) -> int:
        """Close every window that has anything to report. Return the watermark that implies."""
        self._time = max(self._time, newest)
        if not self._panes:
            return newest
        last = max(self._panes)
        self._closed_before = max(self._closed_before, last + 1)
        return last * self._window.step + self._window.size + self._window.grace

    def take(self) -> Iterator[Group]:
        while self._queued or self._queue_next_window():
            if group := self._report(self._queued.popleft()):
                yield group

    def entries(self, *, changed_only: bool) -> Iterator[Entry]:
        for pane, key in self._unsaved if changed_only else self._places():
            if pane is None:
                yield ("window", key), self._latest.get(key)
            else:
                yield ("pane", key, pane), self._panes.get(pane, {}).get(key)

    def mark_saved(self) -> None:
        self._unsaved = set()

    def restore(self, entries: Iterable[tuple[list[Any], Any]]) -> None:
        for (kind, fields, *pane), value in entries:
            if kind == "pane":
                self._add(pane[0], tuple(fields), value)
            else:
                self._latest[tuple(fields)] = (value[0], tuple(value[1]))
        self.mark_saved()

    def _places(self) -> Iterator[tuple[int | None, Key]]:
        yield from ((None, key) for key in self._latest)
        yield from ((pane, key) for pane, keys in self._panes.items() for key in keys)

    def _add(self, pane: int, key: Key, counts: _Counts) -> None:
        if pane not in self._panes:
            heapq.heappush(self._pane_heap, pane)
        keys = self._panes.setdefault(pane, {})
        keys[key] = _plus(keys.get(key, _NOTHING), counts)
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
        end = window * self._window.step + self._window.size
        tells_silence = bool(self.spec.alerts) and end <= self._time
        group = []
        for key in keys:
            counts = _plus(self._latest.pop(key, (0, _NOTHING))[1], self._free_pane(window, key))
            self._unsaved.add((None, key))
            if counts[0]:
                self._latest[key] = (window, counts)
            if counts[0] or tells_silence:
                group.append(Moment(key, *counts, True, window))
        return group

    def _free_pane(self, pane: int, key: Key) -> _Counts:
        if key not in self._panes.get(pane, ()):
            return _NOTHING
        counts = self._panes[pane].pop(key)
        if not self._panes[pane]:
            del self._panes[heapq.heappop(self._pane_heap)]
        if self._last_pane[key] == pane:
            del self._last_pane[key]
        self._unsaved.add((pane, key))
        return counts


def _plus(left: _Counts, right: _Counts) -> _Counts:
    return left[0] + right[0], left[1] + right[1], left[2] + right[2]


def _grouped(keys: Iterable[Key], has_arms: bool) -> list[list[Key]]:
    """Keys in a fixed order, with the arms of each comparison together."""
    ordered = sorted(keys, key=str)  # as text, because None and str don't compare
    if has_arms:
        return [list(arms) for _, arms in groupby(ordered, lambda key: key[:-1])]
    return [[key] for key in ordered]
