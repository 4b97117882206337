"""The part of counting that needs no key's state, for hosts that read in many places at once."""

from dataclasses import dataclass, field

import polars as pl

from bbstream.engine.segments import Subtotals
from bbstream.engine.steps import make_steps
from bbstream.engine.watermark import BEGINNING, EngineMetadata, Watermark
from bbstream.events.model import Events, key_columns
from bbstream.spec.model import Spec


@dataclass
class Observations:
    """What combiners have seen that is about no one key."""

    newest: dict[str, int] = field(default_factory=dict)  # event time, by partition
    trials: int = 0
    has_seen_baseline: bool = False
    newest_event: int = BEGINNING

    def add(self, other: "Observations") -> None:
        for partition, time in other.newest.items():
            self.newest[partition] = max(time, self.newest.get(partition, time))
        self.trials += other.trials
        self.has_seen_baseline |= other.has_seen_baseline
        self.newest_event = max(self.newest_event, other.newest_event)


class Combiner:
    """Checks and sums the events of one partition, against a watermark that stands still.

    Its sums go to `Engine.merge` wherever their keys are held, and its observations to
    `Engine.advance` in the one engine that keeps time.
    """

    def __init__(self, spec: Spec, watermark: int, *, is_endless: bool) -> None:
        self._spec = spec
        self._metadata = EngineMetadata(Watermark(watermark))
        self._steps = list(
            make_steps(spec, self._metadata, is_endless=is_endless, moves_watermark=False)
        )
        self._sums = Subtotals(spec)

    def __len__(self) -> int:
        """How many rows of sums it holds."""
        return self._sums.rows

    @property
    def schema(self) -> pl.Schema:
        """That of its sums."""
        spec = self._spec
        weight = pl.Int64 if spec.halflife is None else pl.Float64
        times = ["enters", "leaves"] if spec.window else ["time"] if spec.is_timed else []
        times += ["reached"] if spec.forget and not spec.window else []
        columns = dict.fromkeys(key_columns(spec), pl.String)
        numbers = dict.fromkeys([*times, "events"], pl.Int64)
        return pl.Schema({**columns, **numbers, "successes": weight, "failures": weight})

    def check(self, events: Events, now: int) -> Events:
        """Return the batch with its late and future-dated events moved to `rejected`."""
        for step in self._steps:
            events = step.apply(events, now)
        return events

    def add(self, events: Events) -> None:
        """Sum a batch that `check` has returned."""
        if events.accepted.height:
            self._sums.add(events.accepted)

    def take(self) -> pl.DataFrame:
        """The sums since the last call. There must be some."""
        self._sums.add(self._sums.take())
        return self._sums.take()

    def observations(self, partition: str) -> Observations:
        metadata = self._metadata
        times = metadata.watermark.newest.values()
        newest = {partition: max(times)} if times else {}
        return Observations(
            newest, metadata.trials, metadata.has_seen_baseline, metadata.newest_event
        )
