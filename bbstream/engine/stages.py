"""The stages that check and annotate each batch of events before it is summed."""

from dataclasses import replace

import numpy as np
import polars as pl

from bbstream.bayes.arrays import Bools
from bbstream.clock import POLARS_TIMESTAMP
from bbstream.engine.limits import arm_limit
from bbstream.engine.strays import NewestTimes
from bbstream.engine.watermark import EngineMetadata, Watermark
from bbstream.engine.weighing import assign_groups
from bbstream.errors import BbstreamError
from bbstream.events.model import Events, key_columns
from bbstream.events.outcomes import COUNT_COLUMNS
from bbstream.spec.durations import SECOND, UNITS, format_duration
from bbstream.spec.model import Spec, Window

_MADE_UP_CLOCK = 10**9 * SECOND  # a clock before this (2001) is a spec test's or a simulation's
_MAX_TRIALS = 9 * 10**18  # so that every count fits 64 bits


def apply_stages(
    spec: Spec,
    metadata: EngineMetadata,
    events: Events,
    now: int,
    *,
    is_endless: bool,
    moves_watermark: bool,
    checks_arms: bool,
) -> Events:
    """Pass a batch through the stages that the spec needs. Each may reject events, add columns, or
    raise `BbstreamError`, which ends the run.

    Input is endless if it is live, or if a later run will go on from this one's state. Without
    `moves_watermark`, no window closes until the input ends.
    """
    events = reject_future(spec, events, now, is_endless=is_endless)
    if spec.halflife and is_endless:
        events = _cap_times(events, now, spec.halflife)
    if spec.is_timed and not moves_watermark:
        _watch_for_strays(metadata.newest_times, events)
    if spec.weight or (spec.counts and not spec.is_cumulative):
        count_trials(metadata, events.accepted)
    if spec.has_watermark:
        events = _follow_time(spec, metadata.watermark, events, now, moves_watermark)
    if spec.window:
        events = _assign_windows(spec.window, metadata, events)
    if spec.stratify or spec.cluster:
        events = assign_groups(spec, events)
    if checks_arms and not spec.has_watermark:
        _check_arms(spec, events.accepted)
    if spec.compare and spec.compare.baseline is not None:  # to catch a misspelt baseline
        arms = events.accepted[key_columns(spec)[-1]]
        metadata.has_seen_baseline |= (arms == spec.compare.baseline).any()
    return events


def reject_future(spec: Spec, events: Events, now: int, *, is_endless: bool = False) -> Events:
    """Reject events that are ahead of the clock. An event from years ahead would close every
    window, or fade every count."""
    if not spec.is_timed or (now < _MADE_UP_CLOCK and not is_endless):
        return events
    # A file that is read once may hold local times with no zone, which run up to 14h ahead.
    most_ahead = UNITS["h" if is_endless else "d"]
    limit = now + most_ahead
    if events.filtered.height:
        time = pl.when(pl.col("time") <= limit).then("time")
        events = replace(events, filtered=events.filtered.with_columns(time))
    complaint = f"is more than {format_duration(most_ahead)} ahead of the clock"
    return rejecting_times(events, events.accepted["time"].to_numpy() > limit, complaint)


def _cap_times(events: Events, now: int, halflife: int) -> Events:
    """Under `decay`, cap event times at one half-life after the clock or the Kafka timestamp.

    Otherwise an event that is 30 half-lives ahead would outweigh all others until its time came.
    """
    times, latest = events.accepted["time"].to_numpy(), np.asarray(now)
    if events.stamps is not None:
        latest = np.minimum(events.stamps[events.accepted["row"].to_numpy()], now)
    capped = np.minimum(times, latest + halflife)
    return replace(events, accepted=events.accepted.with_columns(time=capped))


def _watch_for_strays(newest: NewestTimes, events: Events) -> None:
    """Record the newest event times, to warn at the end if a few lie far after the rest."""
    newest.see(events.accepted["time"].to_numpy())
    if events.filtered.height:  # filtered events move the watermark too
        newest.see(events.filtered["time"].drop_nulls().to_numpy())


def count_trials(metadata: EngineMetadata, rows: pl.DataFrame) -> None:
    """Add up the trials, and fail the run before a count can overflow."""
    for column in rows.select(COUNT_COLUMNS):
        metadata.trials += int(column.cast(pl.Int128).sum())
    check_trials(metadata.trials)


def check_trials(trials: float) -> None:
    if trials > _MAX_TRIALS:
        raise BbstreamError("The counts add up to more than 9e18 trials, the limit.")


def _follow_time(spec: Spec, watermark: Watermark, events: Events, now: int, moves: bool) -> Events:
    """Move the watermark, and add the column `reached`: the watermark as of each event."""
    reached = _watermarks(watermark, events, now, moves)
    # If the source has sent everything up to a time, skip the grace period for late events.
    if events.complete_until is not None and moves:
        closed = np.array([events.complete_until + (spec.window.grace if spec.window else 0)])
        watermark.follow(np.zeros(1, np.int64), closed, events.partitions, now)
    elif events.complete_until is not None:
        watermark.note(events.complete_until - 1)
    if not (spec.window or moves):  # finite input is counted as if sorted by time
        reached = events.accepted["time"]
    return _with_columns(events, reached=reached)


def _watermarks(watermark: Watermark, events: Events, now: int, moves: bool) -> pl.Series:
    """The watermark as of each accepted event."""
    count = events.accepted.height
    rows, times = (events.accepted[name].to_numpy() for name in ("row", "time"))
    if events.filtered.height:
        filtered = events.filtered.select("row", "time").drop_nulls().to_numpy().astype(np.int64)
        rows, times = np.append(rows, filtered[:, 0]), np.append(times, filtered[:, 1])
    # Cap times at their Kafka timestamps, or one stray time would close a backlog's windows.
    if events.stamps is not None:
        times = np.minimum(times, events.stamps[rows])
    if not moves:
        if len(times):
            watermark.note(int(times.max()))
        return pl.Series([watermark.time]).new_from_index(0, count)
    marks, order = times.copy(), rows.argsort(kind="stable")
    marks[order] = watermark.follow(rows[order], times[order], events.partitions, now)
    return pl.Series(marks[:count])


def _assign_windows(window: Window, metadata: EngineMetadata, events: Events) -> Events:
    """Add the columns `enters`, an event's first window that is still open, and `leaves`, the
    window after its last. Reject an event as late if none of its windows is open."""
    # Use NumPy, as live polls are small, and one call of Polars would cost more than all of this.
    time, reached = (events.accepted[name].to_numpy() for name in ("time", "reached"))
    if len(time):
        metadata.newest_event = max(metadata.newest_event, int(time.max()))
    enters = np.maximum(window.first_holding(time), window.first_open(reached))
    leaves = window.step_of(time) + 1
    events = _with_columns(events, enters=pl.Series(enters), leaves=pl.Series(leaves))
    return rejecting_times(events, enters >= leaves, "is late: its windows have closed")


def _check_arms(spec: Spec, accepted: pl.DataFrame) -> None:
    """Fail early on too many arms. `Engine.take` checks too, but under `emit every event` half a
    million reports may come before the one that fails."""
    if limit := arm_limit(spec):
        *by, arm = key_columns(spec)
        if accepted[arm].n_unique() > limit.most:
            arms = pl.col(arm).n_unique()
            limit.check(accepted.select((arms.over(by) if by else arms).max()).item())


def rejecting_times(events: Events, is_bad: pl.Series | Bools, complaint: str) -> Events:
    if not is_bad.any():
        return events
    time = pl.from_epoch("time", "us").dt.to_string(POLARS_TIMESTAMP)
    return events.rejecting(pl.Series(is_bad), pl.lit("time ") + time + f" {complaint}")


def _with_columns(events: Events, **columns: pl.Series) -> Events:
    """Add columns to the accepted rows, without the query that `with_columns` would plan."""
    named = [column.alias(name) for name, column in columns.items()]
    return replace(events, accepted=events.accepted.hstack(named))
