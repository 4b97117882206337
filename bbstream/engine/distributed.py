"""The engine for hosts that count in one place and hold keys in another: Spark, Quix, backtests.

One engine has no keys, and keeps time. It hands out a `combiner` for each part of the input, and is
told what they saw by `advance`. The engines that hold the keys `merge` the combiners' sums, and
`release` the reports that `advance` said were due. One engine may do both jobs.
"""

import polars as pl

from bbstream.engine.combiner import Combiner, Observations
from bbstream.engine.emit import Due
from bbstream.engine.engine import Engine
from bbstream.engine.stages import check_trials
from bbstream.events.model import Events


class DistributedEngine(Engine):
    """An `Engine` that takes sums from combiners, in place of events."""

    # Keeping time

    def combiner(self) -> Combiner:
        return Combiner(
            self.spec, self.watermark, is_endless=self._is_endless, checks_arms=self._checks_arms
        )

    def advance(self, seen: Observations, now: int) -> Due:
        """Like `tick`, given what combiners saw. A partition without events counts as caught up."""
        metadata, watermark = self._metadata, self._metadata.watermark
        metadata.has_seen_baseline |= seen.has_seen_baseline
        metadata.newest_event = max(metadata.newest_event, seen.newest_event)
        metadata.newest_times.add(seen.newest_times)
        metadata.trials += seen.trials
        check_trials(metadata.trials)
        for partition, time in seen.newest.items():
            watermark.caught_up_since.pop(partition, None)
            watermark.note(min(time, now) if self._is_live else time, partition)
        return self.tick(now, {name: name not in seen.newest for name in watermark.newest})

    def start_timers(self, now: int) -> None:
        """Restart the report timer, and every partition's idle timer, at `now`."""
        self._metadata.watermark.caught_up_since.clear()
        self._metadata.next_emission = None
        self._policy.on_tick(now, is_held=False)

    # Holding keys

    def admit(self, events: Events) -> Events:
        """Reject the events that a limit leaves no room for, as `feed` does when live."""
        return self._admit(events)

    def merge(self, sums: pl.DataFrame) -> None:
        """Count rows that have passed a combiner's checks."""
        self._add(sums)
