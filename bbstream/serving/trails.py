"""The recent reports of a few keys, which the status page draws.

A *trail* is one key's last `POINTS` reports. A pipeline has at most `_MOST_KEYS` trails, which take
under 3 MB however many keys it counts. Its first keys get them, and later the keys that have most
lately raised an alert or been shown. The engine's saved history, which it keeps for spans, fills in
a new trail's past and serves the longer charts.
"""

import math
import threading
from array import array
from collections import OrderedDict
from concurrent.futures import Future
from contextlib import suppress

import numpy as np

from bbstream.bayes.arrays import Floats, Ints
from bbstream.bayes.usual import Usual
from bbstream.engine import Engine, Key, KeyCounts, ReportBatch
from bbstream.spec.durations import SECOND
from bbstream.spec.model import Window

POINTS = 240
# The columns of a trail's array. `USUAL` spans the fields of a `Usual`, which may be NaN.
TIME, SUCCESSES, FAILURES, USUAL = 0, 1, 2, slice(3, None)
_NO_USUAL = (math.nan,) * len(Usual._fields)
_COLUMNS = 3 + len(_NO_USUAL)
_MOST_KEYS = 200
# How long `Trails.history` waits for the pipeline's thread, which may be blocked on Kafka.
_PATIENCE_SECONDS = 1.5


class _Trail:
    __slots__ = ("gap", "numbers")

    def __init__(self) -> None:
        self.numbers = array("d")
        self.gap = SECOND  # the least time between two points of running totals

    def add(self, counts: KeyCounts, window: Window | None, now: int) -> None:
        usual = (counts.usual and counts.usual[0]) or _NO_USUAL
        if window:
            self._add_window((window.end(counts.window), *counts.evidence, *usual))
        else:
            self._add_total((now, *counts.evidence, *usual))

    def _add_window(self, point: tuple[float, ...]) -> None:
        """Keep the newest windows. One that is reported again after a lost commit is skipped."""
        if not self.numbers or self.numbers[-_COLUMNS] < point[TIME]:
            self.numbers.extend(point)
            del self.numbers[: -POINTS * _COLUMNS]

    def _add_total(self, point: tuple[float, ...]) -> None:
        """Add a point of running totals. When the trail is full, drop every other point."""
        times = self.numbers[-2 * _COLUMNS :: _COLUMNS]
        if len(times) == 2 and times[1] - times[0] < self.gap:
            del self.numbers[-_COLUMNS:]
        elif len(self.numbers) == POINTS * _COLUMNS:
            self.numbers, self.gap = array("d", self.points()[::2].tobytes()), 2 * self.gap
        self.numbers.extend(point)

    def add_past(self, past: Floats) -> None:
        own = self.points()
        older = past[past[:, TIME] < own[0, TIME]] if len(own) else past
        self.numbers = array("d", np.vstack([older, own])[-POINTS:].tobytes())

    def points(self) -> Floats:
        return np.array(self.numbers).reshape(-1, _COLUMNS)


class Trails:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._trails: OrderedDict[Key, _Trail] = OrderedDict()  # the next to be evicted is first
        self._without_past: set[Key] = set()
        self._asked: dict[Key, Future[Ints]] = {}

    # Methods for the pipeline's own thread

    def add(self, batch: ReportBatch, now: int) -> None:
        window, trails = batch.spec.window, self._trails
        with self._lock:
            for counts in batch.counts:
                if counts.key in trails or len(trails) < _MOST_KEYS:
                    self._trail(counts.key).add(counts, window, now)

    def drop(self, key: Key) -> None:
        with self._lock:
            self._trails.pop(key, None)
            self._without_past.discard(key)

    def read_history(self, engine: Engine) -> None:
        """Fill in the past of new trails, and answer the threads that wait in `history`."""
        if not (self._without_past or self._asked):
            return
        window = engine.spec.window
        with self._lock:
            for key in self._without_past:
                if window and len(cells := engine.history(key)):
                    self._trails[key].add_past(_last_windows(cells, window))
            for key, answer in self._asked.items():
                answer.set_result(engine.history(key))
            self._without_past, self._asked = set(), {}

    # Methods that any thread may call

    def follow(self, counts: KeyCounts, window: Window | None, at: int) -> None:
        """Keep a trail of this key. At the limit, drop the trail that was least recently wanted."""
        with self._lock:
            if counts.key not in self._trails:
                self._trail(counts.key).add(counts, window, at)
            self._trails.move_to_end(counts.key)
            if len(self._trails) > _MOST_KEYS:
                self._without_past.discard(self._trails.popitem(last=False)[0])

    def points(self, key: Key) -> Floats:
        with self._lock:
            return self._trails.get(key, _Trail()).points()

    def history(self, key: Key) -> Ints | None:
        """Ask the pipeline's thread for the key's `Engine.history`. Return None on a timeout."""
        with self._lock:
            answer = self._asked.setdefault(key, Future())
        with suppress(TimeoutError):
            return answer.result(_PATIENCE_SECONDS)
        return None

    def _trail(self, key: Key) -> _Trail:
        if key not in self._trails:
            self._trails[key] = _Trail()
            self._without_past.add(key)
        return self._trails[key]


def summed(cells: Ints, window: Window, ends: Ints, length: int) -> Floats:
    """Make a trail from `Engine.history`: a point for the `length` steps before each of `ends`."""
    sums = np.vstack([np.zeros(2), cells[:, 2:].cumsum(axis=0)])
    before, upto = np.searchsorted(cells[:, 0], [ends - length, ends])
    usual = np.tile(_NO_USUAL, (len(ends), 1))
    return np.column_stack([window.start(ends), sums[upto] - sums[before], usual])


def _last_windows(cells: Ints, window: Window) -> Floats:
    """Rebuild the newest windows from those rows of `Engine.history` that cover one step each."""
    steps, width = cells[cells[:, 1] == 1], window.size // window.step
    first, last = (steps[0, 0] + width, steps[-1, 0] + 1) if len(steps) else (1, 0)
    return summed(steps, window, np.arange(max(first, last - POINTS), last + 1), width)
