"""One backtest from its events to its result, whatever the events come from."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial

from bbstream.backtest.incidents import Incident, compared, in_order
from bbstream.backtest.period import FOREVER, Period
from bbstream.backtest.replay import engine_for, replay, window_of
from bbstream.backtest.summary import KeySummary, summarise, with_counts, with_timelines
from bbstream.backtest.sums import Sums
from bbstream.engine import MAX_KEYS
from bbstream.errors import BbstreamError, UsageError
from bbstream.events.model import Events
from bbstream.spec.durations import format_length
from bbstream.spec.model import Spec

# Two specs that differ only in these fields make the same sums out of the same input.
_NOT_COUNTING = (
    *("name", "revision", "to", "alerts_to", "more_alerts_to", "rejects_to", "split"),
    *("prior", "priors_for", "objective", "objectives_for", "report", "alerts", "requirements"),
)
_MISSING_SHARE = 0.02  # a warning says so if the input lacks more of the period than this

# Yields a spec's events. It passes each batch through the given check, which may reject some.
Read = Callable[[Spec, Callable[[Events], Events]], Iterable[Events]]


@dataclass(frozen=True)
class Backtest:
    spec: Spec
    period: Period  # the whole steps that were asked for, and that the input covers
    # The incidents that were open at some time in the period, in order of start. With an `old`
    # spec, each has a `change`, and the list also has those that only the old spec raised.
    incidents: list[Incident]
    keys: list[KeySummary]  # the key with the most time in incidents comes first
    old: Spec | None = None
    old_incidents: tuple[Incident, ...] = ()

    @property
    def key_fields(self) -> list[str]:
        old = self.old.key_names if self.old else ()
        return list(dict.fromkeys(self.spec.key_names + old))


def backtest(
    spec: Spec,
    read: Read,
    *,
    since: int | None = None,
    until: int | None = None,
    old: Spec | None = None,
    timelines: int = 0,
    max_keys: int = MAX_KEYS,
    warn: Callable[[str], object],
    on_progress: Callable[[str, float], object] = lambda _task, _share: None,
) -> Backtest:
    """Replays the events under a bound spec, and under an `old` one to compare with.

    Events from before `since` are replayed too, so that the period starts with its spans full.
    A spec with no window starts counting at `since`. The first `timelines` keys get a `timeline`.
    """
    window, asked = window_of(spec), Period.between(since, until)
    if old:
        window_of(old, "The old spec")
    if not asked.in_steps(window).length:
        step = format_length(window.step)
        raise UsageError(f"The period must end after it starts, by a step of {step} or more.")

    def incidents_of(spec: Spec, sums: Sums, until: int, task: str) -> list[Incident]:
        engine = engine_for(spec, sums, max_keys)
        engine.check_baseline()
        found = replay(engine, sums, Period(asked.start, until), partial(on_progress, task), warn)
        return with_counts(found, sums, until)

    def in_period(incidents: Iterable[Incident]) -> list[Incident]:
        return in_order(each for each in incidents if each.period.end > period.start)

    with _sums_of(spec, read, warn) as sums:
        covered = _covered(sums)
        period = _period(spec, asked.in_steps(window), covered, warn)
        incidents = incidents_of(spec, sums, asked.end, "Replaying")
        keys = summarise(sums, period, in_period(incidents))
        keys[:timelines] = with_timelines(keys[:timelines], sums, period)
        if old is None:
            return Backtest(spec, period, in_period(incidents), keys)
        task = "Replaying the old spec"
        if counts_alike(spec, old):
            before = incidents_of(old, sums, asked.end, task)
        else:
            # A topic may have grown since the first read, and the specs must see the same history.
            end = min(asked.end, covered.end + window_of(old).size - 1)
            with _sums_of(old, read, warn) as old_sums:
                before = incidents_of(old, old_sums, end, task)
    changes = in_period(compared(incidents, before, _shared_fields(spec, old, warn)))
    return Backtest(spec, period, changes, keys, old, tuple(in_period(before)))


def lookback(spec: Spec) -> int:
    """How much of the past one of the spec's alerts reads before it fires."""
    window = window_of(spec)
    waits = max((alert.reports - 1 for alert in spec.alerts), default=0) * window.step
    alerting = replace(spec, report=(), requirements=())
    return max(alerting.longest_span, *alerting.usual_spans, window.size) + waits


def counts_alike(spec: Spec, other: Spec) -> bool:
    """Whether the two specs can share one read of the input."""
    return replace(other, **{name: getattr(spec, name) for name in _NOT_COUNTING}) == spec


@contextmanager
def _sums_of(spec: Spec, read: Read, warn: Callable[[str], object]) -> Iterator[Sums]:
    with closing(Sums(spec, window_of(spec))) as sums:
        sums.fill(read(sums.spec, sums.check))
        if not len(sums):
            raise BbstreamError("No event was counted, so there is no history to replay.")
        strays = engine_for(sums.spec, sums, MAX_KEYS).input_warnings()
        for warning in (*strays, *sums.combiner.input_warnings()):
            warn(warning.text)
        yield sums


def _covered(sums: Sums) -> Period:
    """From the input's first step to the end of its last."""
    window, seen = sums.window, sums.combiner.observations("")
    last_step = window.step_of(max(seen.newest_event, *seen.newest.values()))
    return Period(window.start(sums.first_step), window.start(last_step + 1))


def _period(spec: Spec, asked: Period, covered: Period, warn: Callable[[str], object]) -> Period:
    """The part of the period that the input covers. Warns of any rest, which would look calm."""
    period = asked.within(covered)
    if not period.length:
        raise BbstreamError(f"No event is in that period. The input runs from {covered}.")
    missing = (abs(wanted - got) for wanted, got in zip(asked, period, strict=True))
    least = max(window_of(spec).step, _MISSING_SHARE * period.length)
    if any(least < length < FOREVER // 2 for length in missing):
        warn(f"The input covers only part of that period: {period}.")
    elif asked.start > -FOREVER and spec.alerts and spec.window:
        history, needed = period.start - covered.start, lookback(spec) - window_of(spec).step
        if history < needed:
            warn(
                f"The alerts look back {format_length(lookback(spec))}, but the input has "
                f"{format_length(history) if history else 'nothing'} before the period. "
                "So its start is judged on less history."
            )
    return period


def _shared_fields(spec: Spec, old: Spec, warn: Callable[[str], object]) -> list[str]:
    shared = [field.name for field in spec.key_fields if field in old.key_fields]
    if set(spec.key_fields) != set(old.key_fields):
        by = f"alert, time and {', '.join(shared)}" if shared else "alert and time alone"
        warn(f"The two specs have different key fields, so incidents are matched by {by}.")
    names, old_names = ({alert.name for alert in each.alerts} for each in (spec, old))
    only_new, only_old = ", ".join(sorted(names - old_names)), ", ".join(sorted(old_names - names))
    if only_new and only_old:
        warn(
            f"Only the old spec has {only_old}, and only the new one has {only_new}. Alerts are "
            "matched by name, so the incidents of a renamed one show as gone and new."
        )
    return shared
