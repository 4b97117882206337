"""Puts the sums through an engine in the order of time, and keeps only its alerts' changes.

A spec with no `window`, such as an experiment, is replayed by looking at its totals regularly. Its
events are summed as if there were a window from each look to the next, and the engine is given one
such window's sums before each look.
"""

from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from bbstream.backtest.incidents import Incident, in_order
from bbstream.backtest.period import Period
from bbstream.backtest.sums import Sums
from bbstream.clock import wall_clock
from bbstream.engine import DistributedEngine, Due, Key, ReportBatch, Transition, history_needed
from bbstream.errors import UsageError
from bbstream.spec.durations import UNITS, format_duration
from bbstream.spec.model import EveryEvents, EveryInterval, Spec, Window

# A batch of reports has a fixed cost for each key, so it should hold hundreds of windows per key.
_REPORTS_PER_BATCH = 500_000


def window_of(spec: Spec, subject: str = "The spec") -> Window:
    """The spec's own window, or else one as long as `emit every`, or else one of a day."""
    if spec.window:
        return spec.window
    unfit = {
        "`decay`": spec.halflife,
        "`forget after`": spec.forget,
        "`emit every N events`": isinstance(spec.emit, EveryEvents),
        "`per` with no `within`": spec.per and not spec.within,
    }
    if word := next((word for word, is_used in unfit.items() if is_used), None):
        raise UsageError(
            f"{subject} has {word}, and no `window`. Its reports depend on each single event, "
            "whereas a backtest replays sums. Use `bbstream run` to judge the input as a whole."
        )
    step = spec.emit.duration if isinstance(spec.emit, EveryInterval) else UNITS["d"]
    return Window(step, step, grace=0)


def engine_for(spec: Spec, sums: Sums, max_keys: int) -> DistributedEngine:
    """An engine with the input's `observations`, such as its newest time, but no counts yet."""
    engine = DistributedEngine(spec.without_measures(), max_keys=max_keys)
    engine.reports_per_batch = int(_REPORTS_PER_BATCH * sums.growth)
    engine.advance(sums.combiner.observations(""), wall_clock())
    return engine


def replay(
    engine: DistributedEngine,
    sums: Sums,
    period: Period,
    on_progress: Callable[[float], object],
    warn: Callable[[str], object],
) -> list[Incident]:
    """The incidents in order of start, as they stood after the period's last report."""
    spec = engine.spec
    if not spec.alerts:
        return []
    if spec.window:
        changes = _changes_in(_windows(engine, sums, period, on_progress), spec, warn)
    else:
        changes = _changes_at_looks(engine, sums, period, on_progress)
    ended: list[Incident] = []
    starts: dict[tuple[Key, str], int] = {}  # when each open incident began, by key and alert
    for change in (each for each in changes if each.time <= period.end):
        subject = change.key, change.alert
        if change.state == "firing":
            starts.setdefault(subject, change.time)
        elif change.state == "ok" and subject in starts:
            start = starts.pop(subject)
            ended.append(Incident(spec.key_names, *subject, start, change.time, change.reason))
    still_open = (Incident(spec.key_names, *each, start) for each, start in starts.items())
    return in_order([*ended, *still_open])


def _changes_in(
    batches: Iterator[ReportBatch], spec: Spec, warn: Callable[[str], object]
) -> Iterator[Transition]:
    """The alerts' changes. Warns if `usual` never had enough history, as that looks like calm."""
    unjudged = dict(enumerate(spec.usual_spans))
    for batch in batches:
        yield from batch.changes
        for place in list(unjudged) if batch.counts else ():
            if not np.isnan(batch.counts.usual(place)).all():
                del unjudged[place]
    for span in unjudged.values():
        name, needed = f"usual over {format_duration(span)}", history_needed(spec, span)
        warn(f"No key had enough history, so `{name}` has judged nothing. {needed}")


def _windows(
    engine: DistributedEngine, sums: Sums, period: Period, on_progress: Callable[[float], object]
) -> Iterator[ReportBatch]:
    window, newest = sums.window, sums.combiner.observations("").newest[""]
    for part, first_incomplete, share in sums.in_order():
        engine.merge(part)
        if first_incomplete is None:
            engine.finish()
        else:
            # Time must not pass the input's end, or keys would seem to have gone silent there.
            engine.release(Due(min(window.end(first_incomplete - 1) + window.grace, newest)))
        for batch in engine.drain():
            on_progress(share)
            yield batch
            if batch.counts and window.end(batch.counts.windows[-1]) > period.end:
                return
        engine.mark_saved()  # or the engine's list of changes would grow for ever


def _changes_at_looks(
    engine: DistributedEngine, sums: Sums, period: Period, on_progress: Callable[[float], object]
) -> Iterator[Transition]:
    """The alerts' changes for a spec with no window, judged after each step within the period."""
    window, waiting = sums.window, pl.DataFrame()
    first, stop = map(window.step_of, period)
    is_counted = pl.col("enters").is_between(first, stop, closed="left")
    for part, first_incomplete, share in sums.in_order():
        rows = pl.concat([waiting, part.filter(is_counted)])
        is_whole = pl.lit(True) if first_incomplete is None else pl.col("enters") < first_incomplete
        waiting = rows.filter(~is_whole)
        for own in rows.filter(is_whole).sort("enters").partition_by("enters"):
            look = window.end(own["enters"][0])
            engine.merge(own.drop("enters", "leaves").with_columns(time=look - 1))
            engine.release(Due(changed=True))
            for batch in engine.drain():
                yield from (change._replace(time=look) for change in batch.changes)
            engine.mark_saved()  # or the engine's list of changes would grow for ever
            on_progress(share)
