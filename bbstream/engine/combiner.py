"""Checks and sums events without per-key state, so that Spark and others can do it in parallel."""

import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import polars as pl

from bbstream.engine.counters import Counters
from bbstream.engine.protocols import Preaggregator
from bbstream.engine.segments import Subtotals
from bbstream.engine.stages import apply_stages
from bbstream.engine.strays import NewestTimes
from bbstream.engine.units import UnitCounts, Units
from bbstream.engine.watermark import BEGINNING, EngineMetadata, Watermark
from bbstream.engine.weighing import weighed_by
from bbstream.events.model import Events, key_columns, series_columns
from bbstream.events.outcomes import by_outcome
from bbstream.events.warnings import InputWarning
from bbstream.spec.model import EveryEvents, Spec


@dataclass
class Observations:
    """What combiners have seen of the input as a whole, apart from the counts of its keys."""

    newest: dict[str, int] = field(default_factory=dict)  # event time, by partition
    trials: int = 0
    has_seen_baseline: bool = False
    newest_event: int = BEGINNING
    newest_times: NewestTimes = field(default_factory=NewestTimes)

    def add(self, other: "Observations") -> None:
        for partition, time in other.newest.items():
            self.newest[partition] = max(time, self.newest.get(partition, time))
        self.trials += other.trials
        self.has_seen_baseline |= other.has_seen_baseline
        self.newest_event = max(self.newest_event, other.newest_event)
        self.newest_times.add(other.newest_times)


def make_preaggregator(
    spec: Spec, metadata: EngineMetadata, max_keys: int, over_limit: Counter[str] | None
) -> Preaggregator | None:
    """Pass `over_limit` for live input. Events that a limit rejects are then counted in it."""
    if spec.is_cumulative:
        return Counters(spec, metadata, max_keys, over_limit)
    return Units(spec, over_limit) if spec.per else None


class Combiner:
    """Checks and sums the events of one partition, against a fixed watermark.

    Its sums go to `DistributedEngine.merge` wherever their keys are held, and its observations to
    `advance` in the one engine that keeps time.
    """

    def __init__(
        self, spec: Spec, watermark: int, *, is_endless: bool, checks_arms: bool = True
    ) -> None:
        self._spec = spec
        self._metadata = EngineMetadata(Watermark(watermark))
        self._is_endless, self._checks_arms = is_endless, checks_arms
        self._sums = Subtotals(spec)
        self._warning: InputWarning | None = None

    def __len__(self) -> int:
        """How many rows of sums are waiting for `take`."""
        return self._sums.rows

    @property
    def schema(self) -> pl.Schema:
        """The schema of the frames that `take` returns."""
        spec = self._spec
        weight = pl.Int64 if spec.halflife is None else pl.Float64
        times = ["enters", "leaves"] if spec.window else ["time"] if spec.is_timed else []
        times += ["reached"] if spec.forget and not spec.window else []
        columns = dict.fromkeys(key_columns(spec), pl.String)
        numbers = dict.fromkeys([*times, "events"], pl.Int64)
        counts = dict.fromkeys(["successes", "failures"], weight)
        types: dict[str, type[pl.DataType]] = {**columns, **weighed_by(spec), **numbers, **counts}
        return pl.Schema(types)

    def check(self, events: Events, now: int) -> Events:
        """Return the batch with its late and future-dated events moved to `rejected`.

        The result has a row for each named outcome, as `Engine.feed` returns it.
        """
        events = apply_stages(
            self._spec,
            self._metadata,
            events,
            now,
            is_endless=self._is_endless,
            moves_watermark=False,
            checks_arms=self._checks_arms,
        )
        return by_outcome(self._spec, events, in_order=isinstance(self._spec.emit, EveryEvents))

    def add(self, events: Events) -> None:
        """Sum a batch that `check` has returned."""
        if events.accepted.height:
            self._sums.add(events.accepted)

    @property
    def related_by(self) -> list[str]:
        """The columns that identify a unit or a counter series. All events that agree in them must
        go to the same call of `add_related`."""
        spec = self._spec
        return ["unit"] if spec.per else [*key_columns(spec), *series_columns(spec)]

    def add_related(self, batches: Iterable[pl.DataFrame], time: int) -> UnitCounts:
        """Sum all the accepted events of some units or counters, given in order of arrival."""
        preaggregator = make_preaggregator(self._spec, self._metadata, sys.maxsize, None)
        assert preaggregator is not None
        none = pl.DataFrame()
        for batch in batches:
            self._add_rows(preaggregator.apply(Events(batch, none, none, lambda _: []))[1])
        for rows in preaggregator.advance(max(time, self._metadata.newest_event), is_end=True):
            self._add_rows(rows)
        self._warning = preaggregator.warning()
        return preaggregator.counts() if isinstance(preaggregator, Units) else UnitCounts()

    def _add_rows(self, rows: pl.DataFrame) -> None:
        if not rows.height:
            return
        if self._spec.per and (window := self._spec.window):  # a backtest reports by window
            step = window.step_of(pl.col("time"))
            rows = rows.with_columns(enters=step, leaves=step + 1)
        self._sums.add(rows)

    def input_warnings(self) -> list[InputWarning]:
        """Warnings about the events that `add_related` was given."""
        return [self._warning] if self._warning else []

    def take(self) -> pl.DataFrame:
        """Return and clear the sums made since the last call, which must not be empty."""
        self._sums.add(self._sums.take())
        return self._sums.take()

    def observations(self, partition: str) -> Observations:
        metadata = self._metadata
        times = metadata.watermark.newest.values()
        newest = {partition: max(times)} if times else {}
        return Observations(
            newest,
            metadata.trials,
            metadata.has_seen_baseline,
            metadata.newest_event,
            metadata.newest_times,
        )
