"""The watermark, which is how far event time has come.

It is the newest time of the slowest partition that is not idle, and never passes the wall clock.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from bbstream.engine.strays import NewestTimes
from bbstream.spec.durations import SECOND

BEGINNING = -(2**61)
IDLE_AFTER = 60 * SECOND
_BLIP = 5 * SECOND  # an idle partition stays idle if it lags for less than this, as on a heartbeat


@dataclass
class Watermark:
    """`time` is the watermark, which only rises. The other fields are used to work it out."""

    time: int = BEGINNING
    newest: dict[str, int] = field(default_factory=dict)  # each partition's newest event time
    caught_up_since: dict[str, int] = field(default_factory=dict)
    ticked_at: int = BEGINNING  # wall time up to which idleness has been accounted for
    reached: int = BEGINNING  # the newest event time at the last tick, kept if its partition goes
    behind_since: dict[str, int] = field(default_factory=dict)  # when each partition fell behind

    @property
    def furthest(self) -> int:
        return max((self.time, self.reached, *self.newest.values()))

    @property
    def lagging(self) -> str | None:
        """The slowest active partition, if it is behind the others."""
        active = self._active(self.ticked_at)
        slowest = min(active, key=active.__getitem__, default=None)
        return slowest if slowest is not None and active[slowest] < self.furthest else None

    def note(self, time: int, partition: str = "") -> None:
        """Record a partition's newest event time, without moving the watermark."""
        self.newest[partition] = max(self.newest.get(partition, BEGINNING), time)

    def follow(
        self,
        rows: NDArray[np.int64],
        times: NDArray[np.int64],
        runs: Sequence[tuple[str, int]],
        now: int,
    ) -> NDArray[np.int64]:
        """Advance record by record, and return the watermark as of each."""
        marks = np.empty_like(times)
        starts = np.searchsorted(rows, [first_row for _, first_row in runs]).tolist()
        bounds = zip(runs, pairwise([*starts, len(rows)]), strict=True)
        spans = [(partition, start, end) for (partition, _), (start, end) in bounds if start < end]
        for partition, start, end in spans:
            # A partition stays idle if its records are all late and no newer than its last one.
            newest = times[start:end].max()
            if newest >= self.time or newest > self.newest.get(partition, BEGINNING):
                self.caught_up_since.pop(partition, None)
        for partition, start, end in spans:
            own = np.maximum.accumulate(np.minimum(times[start:end], now))
            own = np.maximum(own, self.newest.pop(partition, BEGINNING))
            others = min(self._active(now).values(), default=now)
            marks[start:end] = np.maximum(np.minimum(own, others), self.time)
            self.newest[partition], self.time = int(own[-1]), int(marks[end - 1])
        return marks

    def observe(self, now: int, caught_up: Mapping[str, bool]) -> None:
        """Note which partitions exist, and since when each has been caught up or behind."""
        self.reached = self.furthest
        # A partition that is gone, such as an imported backfill's, must not hold time back.
        self.newest = {name: self.newest.get(name, BEGINNING) for name in caught_up}
        behind = (name for name in caught_up if not caught_up[name])
        last_look = max(self.ticked_at, now - _BLIP)  # a new lag may have begun this early
        self.behind_since = {name: self.behind_since.get(name, last_look) for name in behind}
        self.caught_up_since = {
            name: self.caught_up_since.get(name, now)
            for name in caught_up
            if caught_up[name]
            or (name in self.caught_up_since and now - self.behind_since[name] < _BLIP)
        }

    def advance(self, now: int) -> None:
        """Move the watermark up to the slowest active partition's time. While all partitions are
        idle, move it with the wall clock."""
        if active := self._active(now):
            self.time = max(self.time, min(active.values()))
        elif self.newest and self.furthest > BEGINNING:
            all_idle_at = max(self.caught_up_since.values()) + IDLE_AFTER
            elapsed = max(0, now - max(all_idle_at, self.ticked_at))
            self.time = max(self.time, min(self.furthest + elapsed, now))
        self.ticked_at = max(self.ticked_at, now)

    def resume(self, now: int) -> None:
        """Don't count the time spent stopped as idle, since the input may have been unreachable."""
        self.ticked_at = now

    def _active(self, now: int) -> dict[str, int]:
        return {
            name: time
            for name, time in self.newest.items()
            if name in self.behind_since or now - self.caught_up_since.get(name, now) < IDLE_AFTER
        }


@dataclass
class EngineMetadata:
    """What an engine remembers apart from its keys. Its stages and its emit policy share it."""

    watermark: Watermark = field(default_factory=Watermark)
    next_emission: int | None = None  # the emit policy's timer, on the wall clock
    trials: int = 0  # the total that `counts` or `weight` has added, checked for overflow
    has_seen_baseline: bool = False
    newest_event: int = BEGINNING  # the time of the newest event that a window counted

    def __post_init__(self) -> None:
        self.newest_times = NewestTimes()  # covers this run only, so it is not a saved field
