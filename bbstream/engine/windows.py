"""Tumbling and hopping windows.

Windows are closed in *stretches*: runs of consecutive due windows that fit in one batch, handled as
arrays indexed by window and key. Live input usually makes one window due, and a file makes
thousands. The reports are the same however the windows are split into stretches.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain, groupby, repeat
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from bbstream.bayes.arrays import Bools, Ints
from bbstream.engine.activity import Activities
from bbstream.engine.counts import FAR_FUTURE, NOTHING, Forgotten, Group, Key, KeyCounts, Tally
from bbstream.engine.emit import Due
from bbstream.engine.held import HeldKeys, IdleKeys
from bbstream.engine.panes import Panes
from bbstream.engine.protocols import Entry, Stateful
from bbstream.engine.rows import Closed, Tallies, tail_of
from bbstream.engine.spans import Spans
from bbstream.engine.usual_past import Pasts
from bbstream.events.model import key_columns
from bbstream.spec.builtins import GONE_QUIET
from bbstream.spec.model import Spec, Window

_LONGEST_STRETCH = 4_096  # the most consecutive windows that are closed together
_SHORT_STRETCH = 16  # a run of this many windows isn't extended if its keys would more than double


class Windows:
    """The `Aggregator` of a spec with `window`. `batch_size` says how many reports to take."""

    kinds: tuple[str, ...] = ("window", *Panes.kinds)

    def __init__(self, spec: Spec, window: Window, batch_size: Callable[[], int]) -> None:
        self.spec = spec
        self._window = window
        self._batch_size = batch_size
        self._held = HeldKeys(has_arms=spec.compare is not None)
        self._panes = Panes(window, key_columns(spec), self._held)
        self._spans = Spans(spec, window)
        self._panes.keep_arrivals(self._spans.needs_arrivals, -FAR_FUTURE)
        self._idle = IdleKeys()
        self._activities = Activities(window, self._spans.history, marks_unseen=spec.counts_rises)
        self._judges_silence = _judges_silence(spec)
        self._pasts = Pasts(spec, window)
        self.parts: tuple[Stateful, ...] = (
            self._spans.history,
            self._idle,
            self._activities,
            self._pasts,
        )
        self._closed_before = -FAR_FUTURE
        self._time = -FAR_FUTURE
        self._last_whole = FAR_FUTURE  # once the input has ended, later windows are partial
        # The window being reported. If it has more keys than a batch takes, the rest are queued.
        self._closing = -FAR_FUTURE
        self._is_begun = False  # `_closing` has been chosen, and none of its keys reported yet
        self._queued: Ints = np.zeros(0, np.intp)

    def __len__(self) -> int:
        return max(len(self._held), len(self._pasts))

    def __contains__(self, key: Key) -> bool:
        return key in self._held

    @property
    def has_due(self) -> bool:
        is_under_way = self._is_begun or len(self._queued) or self._expired(1)
        return bool(is_under_way) or self._next_window() is not None

    @property
    def can_save(self) -> bool:
        return True

    @property
    def unsaved(self) -> int:
        parts = self._panes, self._spans.history, self._pasts
        return int(np.count_nonzero(self._held.is_unsaved)) + sum(part.unsaved for part in parts)

    @property
    def horizon(self) -> int:
        if (last := self._panes.last) == -FAR_FUTURE:
            return -FAR_FUTURE
        # With spans, the last window reported is the last with an event, not the empty one after.
        return int(self._window.end(last - bool(self.spec.longest_span)) + self._window.grace)

    def add(self, accepted: pl.DataFrame) -> None:
        if accepted.height:
            self._panes.add(accepted)

    def retract(self, accepted: pl.DataFrame) -> None:
        counts = pl.col("successes", "failures").cast(pl.Int64)
        self.add(accepted.with_columns(-counts, events=-1))

    def edit(self, spec: Spec, alerted: Iterable[Key]) -> None:
        was_forgetting = self._is_forgetting
        self.spec, history = spec, self._spans.history
        self._spans.edit(spec)
        self._pasts.edit(spec)
        self._judges_silence = _judges_silence(spec)
        if not self._judges_silence:
            self._activities.clear()
        self._panes.keep_arrivals(self._spans.needs_arrivals, self._closed_before)
        kept = dict.fromkeys(self._held.keys(numbers := self._held.kept()))
        if not self._spans.outlast_reports:
            for key in [key for key in history if not (self._spans and key in kept)]:
                history.drop(key)
        if not self._is_forgetting:
            for key in list(self._idle):
                self._idle.drop(key)
        elif not was_forgetting:
            busy = set(self._held.keys(numbers[self._held.tallies[numbers, 0] != 0]))
            for key in chain(kept, history, self._pasts, alerted):
                if key not in busy:
                    end = history.end(key)
                    self._idle.add(key, self._closed_before if end is None else end)
            self._idle.sort()

    def drop(self, keys: Collection[Key]) -> None:
        """Forget these keys outright, with their open windows."""
        self._panes.drop(keys)
        self._queued = self._queued[~np.isin(self._queued, self._held.numbers(keys))]
        self._forget(keys, FAR_FUTURE)

    def prepare(self) -> None:
        """After a restore, sort the keys and warm up `usual`, so the first windows close fast."""
        self._held.in_order(self._held.kept())
        self._pasts.prepare()

    def release(self, due: Due) -> None:
        self._time = max(self._time, due.watermark)
        first_open = self._window.first_open(due.watermark)
        if due.all_windows:
            newest = self._window.step_of(max(due.newest_event, due.watermark))
            self._last_whole = min(self._last_whole, newest + 1 + self._panes.reach)
            if self.spec.longest_span:
                first_open = self._window.step_of(due.newest_event) + 1
            first_open = max(first_open, self._window.first_open(self.horizon))
        self._closed_before = max(self._closed_before, first_open)

    def take(self) -> Iterator[Closed | Forgotten]:
        """Yield due reports. Stop at half a batch, as the room left would hold few windows."""
        room = size = self._batch_size()
        while 2 * room > size:
            if self._idle and not len(self._queued) and (expired := self._expired(room)):
                self._forget(expired, self._closing)
                room -= len(expired)
                yield from (Forgotten(key, self._closing) for key in expired)
            elif self._is_begun or len(self._queued):
                if closed := self._close_next(room):
                    room -= len(closed)
                    yield closed
            elif not self._begin_window():
                return

    def recall(self, alerted: Iterable[Key]) -> Iterator[Group]:
        latest: dict[Key, Any] = dict.fromkeys(alerted, (self._closed_before - 1, NOTHING))
        latest |= {key: value for (_, key), value in self._entries(self._held.kept())}
        for _, keys in groupby(sorted(latest, key=str), self._compared):
            yield [self._recalled(key, *latest[key]) for key in keys]

    def history(self, key: Key) -> NDArray[np.int64]:
        return self._spans.history.cells(key)

    def group_of(self, key: Key) -> Collection[Key]:
        return self._held.arms_of(key) if self.spec.compare else [key]

    def entries(self, keys: Collection[Key] | None = None) -> Iterator[Entry]:
        numbers = self._held.kept() if keys is None else self._held.numbers(keys)
        kept = numbers[self._held.is_kept[numbers]]
        return chain(self._entries(kept), self._panes.entries(keys))

    def changes(self) -> Iterator[Entry]:
        numbers = np.flatnonzero(self._held.is_unsaved)
        is_kept = self._held.is_kept[numbers]
        removed = ((("window", key), None) for key in self._held.keys(numbers[~is_kept]))
        return chain(removed, self._entries(numbers[is_kept]), self._panes.changes())

    def mark_saved(self) -> None:
        self._panes.mark_saved()
        self._held.mark_saved()

    def restore(self, entries: Iterable[Entry]) -> None:
        keys: list[Key] = []
        cells: list[int] = []

        def others() -> Iterator[Entry]:  # a generator, so that all entries are never held at once
            for name, value in entries:
                if name[0] == "window":
                    keys.append(tuple(name[1]))
                    cells.extend((value[0], *value[1]))
                else:
                    yield name, value

        self._panes.restore(others())
        numbers, table = self._held.hold(keys), np.array(cells, np.int64).reshape(len(keys), 4)
        self._held.reported[numbers], self._held.tallies[numbers] = table[:, 0], table[:, 1:]
        self._held.is_kept[numbers] = True

    def _entries(self, numbers: Ints) -> Iterator[Entry]:
        held = self._held
        tallies = zip(*held.tallies[numbers].T.tolist(), strict=True)
        values = zip(held.reported[numbers].tolist(), tallies, strict=True)
        return zip(zip(repeat("window"), held.keys(numbers)), values, strict=True)

    def _compared(self, key: Key) -> Key:
        """The key without its arm, which is the same for all arms of one comparison."""
        return key[:-1] if self.spec.compare else key

    # Choosing a stretch

    def _next_window(self) -> int | None:
        """The earliest closed window that has a key to report or forget, if any."""
        if self._closing + 1 >= self._closed_before:
            return None
        if self._closing != -FAR_FUTURE and self._held.is_kept.any():
            return self._closing + 1
        candidates = (self._held.reported[self._held.kept()] + 1).tolist()
        if not candidates and (expiry := self._expiry()):
            candidates = [max(self._window.first_holding(expiry[1] - 1), self._closing + 1)]
        earliest: int = min((*candidates, self._panes.first))
        return earliest if earliest < self._closed_before else None

    def _begin_window(self) -> bool:
        """Start on the next due window, if any. `take` drops expired keys before reporting it."""
        window = self._next_window()
        if window is None:
            return False
        for key in self._held.keys(self._panes.numbers(window, window + 1)) if self._idle else ():
            self._idle.drop(key)
        self._closing, self._is_begun = window, True
        return True

    def _close_next(self, room: int) -> Closed | None:
        first = self._closing
        if self._is_begun:
            self._is_begun = False
            numbers, stop = self._stretch(room)
            if not len(numbers):
                return None
            numbers = self._held.in_order(numbers)
            if len(numbers) <= room:
                self._closing = stop - 1
                return self._close(numbers, range(first, stop))
            self._panes.settle(stop)
            self._queued = numbers
        while room < len(self._queued):  # the arms of a comparison go in one batch
            last, following = self._held.keys(self._queued[room - 1 : room + 1])
            if self._compared(last) != self._compared(following):
                break
            room += 1
        some, self._queued = self._queued[:room], self._queued[room:]
        return self._close(some, range(first, first + 1))

    def _stretch(self, room: int) -> tuple[Ints, int]:
        """Choose a run of windows to close together. Return its keys' numbers and its end."""
        first, kept = self._closing, self._held.kept()
        numbers = kept[self._held.reported[kept] < first]
        # After a restart, some keys may have reported this window already. If so, close only this
        # one window, for the other keys, so that they catch up.
        limit = self._limit() if len(numbers) == len(kept) else first + 1
        numbers = _union(numbers, self._panes.numbers(first, stop := first + 1))
        while len(numbers) and stop < limit:
            further = min(limit, first + min(4 * (stop - first), room // len(numbers)))
            if further <= stop:
                break
            more = _union(numbers, self._panes.numbers(stop, further))
            is_sparse = stop - first >= _SHORT_STRETCH and len(more) > 2 * len(numbers)
            if len(more) * (further - first) > room or is_sparse:
                break
            numbers, stop = more, further
        return numbers, stop

    def _limit(self) -> int:
        """The window before which a run of windows closed together must end. Only the run's first
        window may receive late steps or forget a key."""
        first, window = self._closing, self._window
        limit = min(self._closed_before, first + _LONGEST_STRETCH)
        if first < self._panes.last_late:
            return first + 1
        if self.spec.forget and self._is_forgetting:
            _, idle_since = self._idle.oldest() or (None, first)
            expiry = window.start(min(idle_since, first)) + self.spec.forget
            if expiry <= self._time:
                limit = min(limit, window.first_holding(expiry - 1))
        return int(limit)

    # Closing a stretch

    def _close(self, numbers: Ints, windows: range) -> Closed:
        """Close these windows for these keys. The arrays are indexed by window and key."""
        held, keys, was_kept = self._held, self._held.keys(numbers), self._held.is_kept[numbers]
        taken = self._panes.take(numbers, windows)
        had = held.tallies[numbers] * was_kept[:, None]
        taken.differences[0] += had
        tallies = taken.differences.cumsum(axis=0)
        added, silences = np.zeros(tallies.shape, np.int64), np.zeros(tallies.shape, np.int64)
        spans = np.zeros((0, *tallies.shape), np.int64)
        # Row 0 is for the window before the stretch.
        had_events = np.concatenate([had[None, :, 0], tallies[..., 0]]) != 0
        is_kept = had_events.copy()
        is_kept[0] = was_kept
        if self._spans:
            added, spans = self._spans.close(keys, windows, tallies, taken)
            # History kept for a gate must not restart a key's reports. Only a new event does that.
            is_kept[1:] |= self._spans.hold_events(spans) & np.logical_or.accumulate(is_kept)[1:]
        if self._judges_silence:
            self._activities.close(keys, windows, added, is_kept, silences)

        indices = np.arange(windows.start, windows.stop)
        is_reported = is_kept[1:] | (is_kept[:-1] & self._reports_silence(indices))
        cells = np.flatnonzero(is_reported)
        offsets, places = np.divmod(cells, len(keys))
        rows = slice(None) if len(cells) == is_reported.size else cells
        row_windows = indices[offsets]
        is_seen = is_kept[1:] | is_kept[:-1]
        usuals = self._pasts.close(keys, windows, tallies, is_seen, self._last_whole)
        closed = Closed(
            keys=keys,
            key_places=places,
            windows=row_windows,
            own=tallies.reshape(-1, 3)[rows],
            spans=spans.reshape(len(spans), is_reported.size, 3)[:, rows],
            added=added.reshape(-1, 3)[rows],
            is_partial=row_windows > self._last_whole,
            silences=silences.reshape(-1, 3)[rows],
            newest=held.last_pane[numbers] + self._panes.reach,
            entered=held.late_entry[numbers],
            steps=[],
            usuals=usuals[is_reported],
            has_arms=self.spec.compare is not None,
        )
        if self._spans.needs_steps:
            closed.steps = list(map(self._spans.steps, closed.row_keys, row_windows.tolist()))
        if self._is_forgetting:
            self._note_idle(keys, windows, had_events)
        self._keep(numbers, keys, windows, tallies[-1], is_kept)
        return closed

    def _reports_silence(self, windows: NDArray[np.int64]) -> Bools | bool:
        """Whether a key gets one last, empty report, so that its alerts see that it stopped."""
        if self.spec.longest_span or not self.spec.alerts:
            return bool(self.spec.longest_span)
        is_past: Bools = self._window.end(windows)[:, None] <= self._time
        return is_past

    def _note_idle(self, keys: list[Key], windows: range, had_events: Bools) -> None:
        places = np.flatnonzero(had_events.any(axis=0))
        first_empty = windows.stop - had_events[::-1, places].argmax(axis=0)
        for window, place in sorted(zip(first_empty.tolist(), places.tolist(), strict=True)):
            self._idle.drop(keys[place])
            if window < windows.stop:
                self._idle.add(keys[place], window)

    def _keep(
        self, numbers: Ints, keys: list[Key], windows: range, tallies: Tallies, is_kept: Bools
    ) -> None:
        """Store each key's last window and counts, and free the keys with nothing to report."""
        held, last = self._held, windows[-1]
        held.reported[numbers], held.tallies[numbers] = last, tallies
        held.is_kept[numbers], held.is_unsaved[numbers] = is_kept[-1], True
        if gone := held.keys(numbers[~is_kept[-1]]):
            self._let_go(gone, last, keeps_history=self._spans.outlast_reports)
        if self._spans:
            if len(windows) > 1:  # drop the old history of a key that emptied within these windows
                for offset, place in np.argwhere(is_kept[:-1] & ~is_kept[1:]).tolist():
                    self._spans.drop_through(keys[place], windows[offset])
            self._spans.age(keys, last)

    def _recalled(self, key: Key, window: int, tally: Tally) -> KeyCounts:
        held, last_pane, entered = self._held, window, -FAR_FUTURE
        for number in held.numbers([key]):
            last_pane, entered = held.last_pane.item(number), held.late_entry.item(number)
        is_tail, missed = tail_of(window, last_pane + self._panes.reach, entered)
        return KeyCounts(
            key,
            *tally,
            is_fresh=False,
            window=window,
            is_tail=is_tail,
            spans=self._spans.counts(key, window) if self._spans else (),
            steps=self._spans.steps(key, window) if self._spans.needs_steps else None,
            missed=missed,
            is_partial=window > self._last_whole,
            silence=self._activities.recall(key, window),
            usual=self._pasts.recall(key),
        )

    # Forgetting

    def _let_go(self, keys: Collection[Key], closed: int, *, keeps_history: bool = False) -> None:
        """Free keys that have nothing left to report, unless an open window has their events."""
        for key in keys:
            self._activities.drop(key)
            if not keeps_history:
                self._spans.history.drop(key)
        self._held.let_go(self._held.numbers(keys), closed)

    @property
    def _is_forgetting(self) -> bool:
        """Whether `forget` has anything to drop: only spans, `usual` and alerts outlive windows."""
        return bool(self.spec.forget and (self._spans or self._pasts or self.spec.alerts))

    def _expiry(self) -> tuple[Key, int] | None:
        """The key that has been quiet longest, and the time at which `forget` drops it."""
        if self.spec.forget and (oldest := self._idle.oldest()):
            return oldest[0], self._window.start(oldest[1]) + self.spec.forget
        return None

    def _expired(self, most: int) -> list[Key]:
        """Up to `most` of the keys that `forget` drops before this window is reported."""
        if not (self.spec.forget and self._idle):
            return []
        time = min(self._window.end(self._closing), self._time) - self.spec.forget
        return self._idle.through(self._window.step_of(time), most)

    def _forget(self, keys: Collection[Key], closed: int) -> None:
        for key in keys:
            self._pasts.drop(key)
            self._idle.drop(key)
        self._let_go(keys, closed)


def _judges_silence(spec: Spec) -> bool:
    return any(alert.builtin == GONE_QUIET for alert in spec.alerts)


def _union(first: Ints, second: Ints) -> Ints:
    """The sorted union of two arrays of key numbers. For small ints, `bincount` beats a sort."""
    return np.flatnonzero(np.bincount(np.concatenate([first, second])))
