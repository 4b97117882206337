"""The stages that check and annotate each batch of events before it is summed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from bbstream.bayes.arrays import Bools
from bbstream.engine.limits import Limit, arm_limit
from bbstream.engine.protocols import Stage
from bbstream.engine.strays import NewestTimes
from bbstream.engine.watermark import EngineMetadata, Watermark
from bbstream.engine.weighing import AssignGroups
from bbstream.errors import BbstreamError
from bbstream.events.model import Events, key_columns
from bbstream.events.outcomes import COUNT_COLUMNS
from bbstream.spec.durations import SECOND, UNITS, format_duration
from bbstream.spec.model import Spec, Window

_MADE_UP_CLOCK = 10**9 * SECOND  # spec tests and simulations run on clocks that start in 1970
_MAX_TRIALS = 9 * 10**18  # so that every count fits 64 bits


def make_stages(
    spec: Spec,
    metadata: EngineMetadata,
    *,
    is_endless: bool,
    moves_watermark: bool,
    checks_arms: bool,
) -> Iterator[Stage]:
    """The stages that the spec needs, in the order in which they apply.

    Input is endless if it is live, or if a later run will go on from this one's state.
    """
    if spec.is_timed:
        # A file that is read once may hold local times with no zone, which run up to 14h ahead.
        yield RejectFuture(UNITS["h" if is_endless else "d"], is_endless)
    if spec.halflife and is_endless:
        yield CapTimes(spec.halflife)
    if spec.is_timed and not moves_watermark:
        yield WatchTimes(metadata.newest_times)
    if spec.weight or (spec.counts and not spec.is_cumulative):
        yield LimitTrials(metadata)
    if spec.has_watermark:
        grace = spec.window.grace if spec.window else 0
        yield FollowTime(metadata.watermark, moves_watermark, spec.window is None, grace)
    if spec.window:
        yield AssignWindows(spec.window, metadata)
    if spec.stratify or spec.cluster:
        yield AssignGroups(spec)
    if (limit := arm_limit(spec)) and checks_arms and not spec.has_watermark:
        yield LimitArms(limit, key_columns(spec))
    if spec.compare and spec.compare.baseline is not None:
        yield FindBaseline(metadata, key_columns(spec)[-1], spec.compare.baseline)


def reject_future(spec: Spec, events: Events, now: int) -> Events:
    """Rejects what an engine on finite input would, for a host that logs rejects as it reads."""
    stage = RejectFuture(UNITS["d"], is_endless=False)
    return stage.apply(events, now) if spec.is_timed else events


def check_trials(trials: float) -> None:
    if trials > _MAX_TRIALS:
        raise BbstreamError("The counts add up to more than 9e18 trials, the limit.")


@dataclass
class LimitArms:
    """Fails early on too many arms. `Engine.take` checks too, but under `emit every event` half a
    million reports may come before the one that fails."""

    limit: Limit
    columns: list[str]

    def apply(self, events: Events, now: int) -> Events:
        *by, arm = self.columns
        if events.accepted[arm].n_unique() > self.limit.most:
            arms = pl.col(arm).n_unique()
            self.limit.check(events.accepted.select((arms.over(by) if by else arms).max()).item())
        return events


@dataclass
class RejectFuture:
    """Rejects events that are ahead of the clock. An event from years ahead would close every
    window, or fade every count."""

    most_ahead: int
    is_endless: bool

    def apply(self, events: Events, now: int) -> Events:
        if now < _MADE_UP_CLOCK and not self.is_endless:
            return events
        limit = now + self.most_ahead
        if events.filtered.height:
            time = pl.when(pl.col("time") <= limit).then("time")
            events = replace(events, filtered=events.filtered.with_columns(time))
        complaint = f"is more than {format_duration(self.most_ahead)} ahead of the clock"
        return rejecting_times(events, events.accepted["time"].to_numpy() > limit, complaint)


@dataclass
class CapTimes:
    """Under `decay`, dates an event at most one half-life after the clock and its Kafka timestamp.

    Otherwise an event that is 30 half-lives ahead would outweigh all others until its time came.
    """

    halflife: int

    def apply(self, events: Events, now: int) -> Events:
        times, latest = events.accepted["time"].to_numpy(), np.asarray(now)
        if events.stamps is not None:
            latest = np.minimum(events.stamps[events.accepted["row"].to_numpy()], now)
        capped = np.minimum(times, latest + self.halflife)
        return replace(events, accepted=events.accepted.with_columns(time=capped))


@dataclass
class WatchTimes:
    """Keeps what is needed to find stray dates once the input has ended."""

    newest: NewestTimes

    def apply(self, events: Events, now: int) -> Events:
        self.newest.see(events.accepted["time"].to_numpy())
        if events.filtered.height:  # filtered events move the watermark too
            self.newest.see(events.filtered["time"].drop_nulls().to_numpy())
        return events


@dataclass
class LimitTrials:
    """Fails the run before a count can overflow."""

    metadata: EngineMetadata

    def apply(self, events: Events, now: int) -> Events:
        self.add(events.accepted)
        return events

    def add(self, rows: pl.DataFrame) -> None:
        for column in rows.select(COUNT_COLUMNS):
            self.metadata.trials += int(column.cast(pl.Int128).sum())
        check_trials(self.metadata.trials)


@dataclass
class FollowTime:
    """Moves the watermark, and adds the column `reached`: the watermark as of each event."""

    watermark: Watermark
    moves_watermark: bool  # if false, no window closes until the input ends
    is_in_order: bool  # whether finite input will be counted in time order
    grace: int

    def apply(self, events: Events, now: int) -> Events:
        reached = self._watermarks(events, now)
        # If the source has sent everything up to a time, no late event is worth waiting for.
        if events.complete_until is not None and self.moves_watermark:
            closed = np.array([events.complete_until + self.grace])
            self.watermark.follow(np.zeros(1, np.int64), closed, events.partitions, now)
        elif events.complete_until is not None:
            self.watermark.note(events.complete_until - 1)
        if self.is_in_order and not self.moves_watermark:
            reached = events.accepted["time"]
        return _with_columns(events, reached=reached)

    def _watermarks(self, events: Events, now: int) -> pl.Series:
        """The watermark as of each accepted event."""
        count = events.accepted.height
        rows, times = (events.accepted[name].to_numpy() for name in ("row", "time"))
        if events.filtered.height:
            filtered = (
                events.filtered.select("row", "time").drop_nulls().to_numpy().astype(np.int64)
            )
            rows, times = np.append(rows, filtered[:, 0]), np.append(times, filtered[:, 1])
        # Cap times at their Kafka timestamps, or one stray time would close a backlog's windows.
        if events.stamps is not None:
            times = np.minimum(times, events.stamps[rows])
        if not self.moves_watermark:
            if len(times):
                self.watermark.note(int(times.max()))
            return pl.Series([self.watermark.time]).new_from_index(0, count)
        marks, order = times.copy(), rows.argsort(kind="stable")
        marks[order] = self.watermark.follow(rows[order], times[order], events.partitions, now)
        return pl.Series(marks[:count])


@dataclass
class AssignWindows:
    """Adds the columns `enters`, an event's first window that is still open, and `leaves`, the
    window after its last. It rejects an event as late if none of its windows is open."""

    window: Window
    metadata: EngineMetadata

    def apply(self, events: Events, now: int) -> Events:
        # Live polls are small, and each call of Polars would cost more than all of this.
        time, reached = (events.accepted[name].to_numpy() for name in ("time", "reached"))
        window = self.window
        if len(time):
            self.metadata.newest_event = max(self.metadata.newest_event, int(time.max()))
        enters = np.maximum(window.first_holding(time), window.first_open(reached))
        leaves = window.step_of(time) + 1
        events = _with_columns(events, enters=pl.Series(enters), leaves=pl.Series(leaves))
        return rejecting_times(events, enters >= leaves, "is late: its windows have closed")


@dataclass
class FindBaseline:
    """Notes whether any event has had the baseline's arm, to catch a misspelt baseline."""

    metadata: EngineMetadata
    column: str
    baseline: str

    def apply(self, events: Events, now: int) -> Events:
        self.metadata.has_seen_baseline |= (events.accepted[self.column] == self.baseline).any()
        return events


def rejecting_times(events: Events, is_bad: pl.Series | Bools, complaint: str) -> Events:
    if not is_bad.any():
        return events
    time = pl.from_epoch("time", "us").dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ")
    return events.rejecting(pl.Series(is_bad), pl.lit("time ") + time + f" {complaint}")


def _with_columns(events: Events, **columns: pl.Series) -> Events:
    """Add columns to the accepted rows, without the query that `with_columns` would plan."""
    named = [column.alias(name) for name, column in columns.items()]
    return replace(events, accepted=events.accepted.hstack(named))
