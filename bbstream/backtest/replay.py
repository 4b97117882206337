"""Puts the sums through an engine in the order of time, and keeps only its alerts' changes."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from bbstream.backtest.incidents import Incident, in_order
from bbstream.backtest.looks import changes_at_looks
from bbstream.backtest.period import Period
from bbstream.backtest.sums import Sums
from bbstream.clock import wall_clock
from bbstream.engine import DistributedEngine, Due, Key, Transition
from bbstream.spec.conditions import Count
from bbstream.spec.model import Reported, Spec, Window

# A batch has a fixed cost for each key, so it should hold hundreds of windows of every one.
_REPORTS_PER_BATCH = 500_000


def engine_for(spec: Spec, sums: Sums, max_keys: int) -> DistributedEngine:
    """An engine that has been told about the input as a whole, but has none of its counts yet."""
    # Nobody reads the reports' measures, so only the longest span is kept. It decides for how long
    # a quiet key is reported, and so can move an alert.
    longest = (Reported("n", Count("n", spec.longest_span)),) if spec.longest_span else ()
    engine = DistributedEngine(replace(spec, report=longest), max_keys=max_keys)
    engine.reports_per_batch = int(_REPORTS_PER_BATCH * sums.growth)
    engine.advance(sums.combiner.observations(""), wall_clock())
    return engine


def replay(
    engine: DistributedEngine, sums: Sums, period: Period, on_progress: Callable[[float], object]
) -> list[Incident]:
    """The incidents in order of start, as they stood after the period's last report."""
    spec = engine.spec
    if not spec.alerts:
        return []
    if spec.window:
        changes = _changes(engine, spec.window, sums, period.end, on_progress)
    else:
        changes = changes_at_looks(engine, sums, period, on_progress)
    fields = spec.key_names
    ended: list[Incident] = []
    starts: dict[tuple[Key, str], int] = {}  # of the incidents that are open
    for change in (each for each in changes if each.time <= period.end):
        subject = change.key, change.alert
        if change.state == "firing":
            starts.setdefault(subject, change.time)
        elif change.state == "ok" and subject in starts:
            start = starts.pop(subject)
            ended.append(Incident(fields, *subject, start, change.time, change.reason))
    return in_order([*ended, *(Incident(fields, *each, start) for each, start in starts.items())])


def _changes(
    engine: DistributedEngine,
    window: Window,
    sums: Sums,
    until: int,
    on_progress: Callable[[float], object],
) -> Iterator[Transition]:
    newest = sums.combiner.observations("").newest[""]
    for part, first_incomplete, share in sums.in_order():
        engine.merge(part)
        if first_incomplete is None:
            engine.finish()
        else:
            # Time must not pass the input's end, or keys would seem to have gone silent there.
            engine.release(Due(min(window.end(first_incomplete - 1) + window.grace, newest)))
        for batch in engine.drain():
            on_progress(share)
            yield from batch.changes
            if batch.counts and window.end(batch.counts.windows[-1]) > until:
                return
        engine.mark_saved()  # or the engine's list of changes would grow for ever
