"""How far event time has come: the slowest active partition's time, never past the wall clock."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from bbstream.spec.durations import SECOND

BEGINNING = -(2**61)
IDLE_AFTER = 60 * SECOND


@dataclass
class Watermark:
    """`time` only rises. The other fields are what it is worked out from."""

    time: int = BEGINNING
    newest: dict[str, int] = field(default_factory=dict)  # by partition
    caught_up_since: dict[str, int] = field(default_factory=dict)
    ticked_at: int = BEGINNING  # wall time up to which idleness has been accounted for
    reached: int = BEGINNING  # the newest time as of the last tick, even of a partition now gone

    @property
    def furthest(self) -> int:
        return max((self.time, self.reached, *self.newest.values()))

    def note(self, time: int, partition: str = "") -> None:
        """Remember a partition's newest time, and close nothing."""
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
        for (partition, _), (start, end) in zip(runs, pairwise([*starts, len(rows)]), strict=True):
            if start == end:
                continue
            self.caught_up_since.pop(partition, None)
            own = np.maximum.accumulate(np.minimum(times[start:end], now))
            own = np.maximum(own, self.newest.pop(partition, BEGINNING))
            others = min(self._active(now), default=now)
            marks[start:end] = np.maximum(np.minimum(own, others), self.time)
            self.newest[partition], self.time = int(own[-1]), int(marks[end - 1])
        return marks

    def tick(self, now: int, caught_up: Mapping[str, bool]) -> None:
        self.reached = self.furthest
        # A partition that is gone, such as an imported backfill's, must not hold time back.
        self.newest = {name: self.newest.get(name, BEGINNING) for name in caught_up}
        self.caught_up_since = {
            name: self.caught_up_since.get(name, now) for name in caught_up if caught_up[name]
        }
        if active := self._active(now):
            self.time = max(self.time, min(active))
        elif self.newest and self.furthest > BEGINNING:
            all_idle_at = max(self.caught_up_since.values()) + IDLE_AFTER
            elapsed = max(0, now - max(all_idle_at, self.ticked_at))
            self.time = max(self.time, min(self.furthest + elapsed, now))
        self.ticked_at = max(self.ticked_at, now)

    def resume(self, now: int) -> None:
        """Time spent stopped is not idle time: nobody saw whether the input was reachable."""
        self.ticked_at = now

    def _active(self, now: int) -> list[int]:
        return [
            time
            for name, time in self.newest.items()
            if now - self.caught_up_since.get(name, now) < IDLE_AFTER
        ]


@dataclass
class EngineMetadata:
    """What an engine remembers apart from its keys. Its steps and its emit policy share it."""

    watermark: Watermark = field(default_factory=Watermark)
    next_emission: int | None = None  # the emit policy's timer, on the wall clock
    trials: int = 0  # under `counts`, all that were ever added
    has_seen_baseline: bool = False
    newest_event: int = BEGINNING  # the time of the newest one that a window counted
