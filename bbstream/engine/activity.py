"""Keeps each key's past activity, for a spec that has `gone quiet`."""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from bbstream.bayes.arrays import Bools, Ints
from bbstream.bayes.silence import DAY, SHORTEST, Activity, Pause, Silence, spread
from bbstream.engine.counts import FAR_FUTURE, Key
from bbstream.engine.history import History
from bbstream.engine.protocols import ChangeTracker, Entry
from bbstream.engine.rows import Tallies
from bbstream.spec.durations import UNITS
from bbstream.spec.model import Window

_MINUTE = UNITS["m"]
# How long a silent key is still watched: a week, so as to learn what its weekends are like.
WATCHED_MINUTES = 7 * DAY


class _Stretch(NamedTuple):
    """Consecutive windows that close together. The arrays are indexed by window and key."""

    firsts: list[int]  # the minutes in which each window's newest step starts and ends
    lasts: list[int]
    nows: list[int]  # the minute in which each window closes
    is_kept: Bools
    silences: Ints


class _Own(NamedTuple):
    """One key's data for a run of windows that close together (a `_Stretch`)."""

    key: Key
    has_events: bytes  # for each window: whether the key has events in it or in a span
    unseen: list[int]  # for each window: its minutes with no data. Empty unless `marks_unseen`
    place: int


class Activities(ChangeTracker[tuple[Key, int | None]]):
    """Keeps a bit for each minute with events, saved by day so that a commit rewrites one day."""

    kinds: tuple[str, ...] = ("pace", "activity")

    def __init__(self, window: Window, history: History, *, marks_unseen: bool) -> None:
        """Set `marks_unseen` for Prometheus, which gives a row with no trials for a failed scrape.
        That time then counts as having no data, and not as a silence of the key."""
        self._marks_unseen = marks_unseen
        self._window = window
        self._history = history
        self._by_key: dict[Key, Activity] = {}
        self._unsaved = set()  # (key, day) pairs; a day of None is the key's "pace" entry

    def close(
        self, keys: Sequence[Key], windows: range, added: Tallies, is_kept: Bools, silences: Ints
    ) -> None:
        """Note the trials that closed windows added, and judge the silences between them.

        The arrays are indexed by window and key. `is_kept` starts one window earlier. This sets it
        where a key must still be reported although its spans are empty, and fills in `silences`.
        """
        ends = self._window.end(np.arange(windows.start, windows.stop))
        firsts, lasts = (ends - self._window.step) // _MINUTE, (ends - 1) // _MINUTE
        times = firsts.tolist(), lasts.tolist(), (ends // _MINUTE).tolist()
        stretch = _Stretch(*times, is_kept[1:], silences)
        trials = added[..., 1] + added[..., 2]
        unseen = np.zeros((0, len(keys)), int)
        if self._marks_unseen:
            unseen = (added[..., 0] > 0) * (ends // _MINUTE - firsts)[:, None]
        # Group each key's steps with trials into *runs*, split at gaps over `SHORTEST` minutes.
        places, offsets = np.nonzero(trials.T > 0)
        starts_run = np.ones(len(places) + 1, bool)
        starts_run[1:-1] = firsts[offsets[1:]] - lasts[offsets[:-1]] > SHORTEST
        starts_run[1:-1] |= places[1:] != places[:-1]
        bounds = np.flatnonzero(starts_run)
        owned = places[bounds[:-1]].searchsorted(np.arange(len(keys) + 1)).tolist()
        runs = list(pairwise(bounds.tolist()))
        steps, counts, were_kept = offsets.tolist(), trials[offsets, places].tolist(), is_kept[0]
        for place, key in enumerate(keys):
            if key not in self._by_key and were_kept[place]:
                self._start_from_history(key, int(ends[0]))
            done, own = 0, _Own(key, is_kept[1:, place].tobytes(), unseen[:, place].tolist(), place)
            for start, stop in runs[owned[place] : owned[place + 1]]:
                self._wait(own, stretch, done, steps[start])
                self._add_run(key, stretch, steps[start:stop], counts[start:stop])
                done = steps[stop - 1] + 1
            self._wait(own, stretch, done, len(windows))

    def recall(self, key: Key, window: int) -> Silence | None:
        activity = self._by_key.get(key)
        return activity.silence(self._window.end(window) // _MINUTE) if activity else None

    def drop(self, key: Key) -> None:
        if activity := self._by_key.pop(key, None):
            self._unsaved.update((key, day) for day in (None, *activity.days))

    def clear(self) -> None:
        for key in list(self._by_key):
            self.drop(key)

    def entries(self, keys: Collection[Key] | None = None) -> Iterator[Entry]:
        for key in self._by_key if keys is None else keys:
            if activity := self._by_key.get(key):
                own = (self._entry((key, day)) for day in (None, *activity.days))
                yield from (entry for entry in own if entry[1])

    def restore(self, entries: Iterable[Entry]) -> None:
        days = []
        for (kind, fields, *day), value in entries:
            if kind == "pace":
                first, last, steps, is_unusual, pauses, unseen = value
                pauses = [Pause(*pause) for pause in pauses]
                activity = Activity(first, last, steps, is_unusual, pauses, unseen)
                self._by_key[tuple(fields)] = activity
            else:
                days.append((tuple(fields), day[0], int(value, 16)))
        for key, number, bits in days:
            activity = self._by_key[key]
            activity.bits |= bits << (number - activity.days.start) * DAY

    def _wait(self, own: _Own, stretch: _Stretch, start: int, stop: int) -> None:
        """Check a key's windows that have no trials for unusual silence. A key that is no longer
        reported is dropped, and starts afresh if it has events again."""
        key, has_events, _, place = own
        while start < stop:
            if key not in self._by_key and (start := has_events.find(True, start, stop)) < 0:
                return
            activity = self._by_key.get(key) or self._start(key, stretch.firsts[start])
            if (gone := has_events.find(False, start, stop)) >= 0 and activity.has_pace:
                watched = bisect_right(stretch.nows, activity.last + WATCHED_MINUTES, gone, stop)
                stretch.is_kept[gone:watched, place] = True
                gone = has_events.find(False, watched, stop)
            end = stop if gone < 0 else gone + 1
            if not activity.is_unusual:
                start += self._judge(key, stretch.nows[start:end], own.unseen[start:end])
            # With `now=0`, the silence's length lacks each window's time, which is added below.
            if silence := activity.silence(now=0):
                stretch.silences[start:end, place] = silence
                stretch.silences[start:end, place, 0] += stretch.nows[start:end]
            if gone >= 0:
                self.drop(key)
            start = end

    def _judge(self, key: Key, nows: list[int], unseen: list[int]) -> int:
        """How many of these windows pass before the key's silence becomes unusual. Minutes with no
        data (`unseen`) don't count as silence."""
        activity = self._by_key[key]
        if activity.unseen or any(unseen):
            _, *so_far = accumulate(unseen, initial=activity.unseen)
            nows = [now - minutes for now, minutes in zip(nows, so_far, strict=True)]
        count = activity.first_unusual(nows)
        activity.unseen += sum(unseen[: count + 1])
        if activity.is_unusual or any(unseen):
            self._unsaved.add((key, None))
        return count

    def _add_run(self, key: Key, stretch: _Stretch, steps: list[int], counts: list[int]) -> None:
        firsts, lasts, bits = stretch.firsts, stretch.lasts, 0
        start = firsts[steps[0]]
        for step, trials in zip(steps, counts, strict=True):
            first, last = firsts[step], lasts[step]
            bits |= (1 if first == last else spread(trials, last - first + 1)) << first - start
        if key not in self._by_key:
            self._start(key, start)
        self._add(key, start, last, bits, len(steps))

    def _start(self, key: Key, first: int) -> Activity:
        activity = self._by_key[key] = Activity(first, last=first - 1)
        self._unsaved.add((key, None))
        return activity

    def _start_from_history(self, key: Key, end: int) -> None:
        """Fill a key's activity from its history, so that a newly added alert works at once."""
        window = self._window
        newest = window.step_of(end) - 1
        steps = self._history.steps(key, -FAR_FUTURE, newest).tolist()
        self._start(key, window.start(steps[0][0] if steps else newest) // _MINUTE)
        for step, successes, failures in steps:
            first, last = window.start(step) // _MINUTE, (window.start(step + 1) - 1) // _MINUTE
            self._add(key, first, last, spread(successes + failures, last - first + 1), 1)

    def _add(self, key: Key, first: int, last: int, bits: int, steps: int) -> None:
        activity = self._by_key[key]
        if last // DAY == activity.last // DAY:
            activity.add(first, last, bits, steps)
            self._unsaved.update(((key, None), (key, last // DAY)))
            return
        # A new day may push out the oldest days, and the added minutes may cover several days.
        before = activity.days
        activity.add(first, last, bits, steps)
        gone = (day for day in before if day < activity.days.start)
        reached = range(max(first // DAY, activity.days.start), activity.days.stop)
        self._unsaved.update((key, day) for day in (None, *gone, *reached))

    def _entry(self, name: tuple[Key, int | None]) -> Entry:
        key, day = name
        own = self._by_key.get(key)
        if day is None:
            return ("pace", key), own and (
                own.first,
                own.last,
                own.steps,
                own.is_unusual,
                [tuple(pause) for pause in own.pauses],
                own.unseen,
            )
        bits = own.bits_of(day) if own else 0
        return ("activity", key, day), f"{bits:x}" if bits else None
