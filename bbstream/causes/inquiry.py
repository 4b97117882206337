"""Blame on a finite input: reads it once, and gives a finding for each key."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import polars as pl

from bbstream.causes import choosing, wording
from bbstream.causes.finding import Finding, Verdict
from bbstream.causes.history import History
from bbstream.causes.search import blame_at, blame_worst
from bbstream.causes.tally import Layout
from bbstream.causes.traffic import Traffic
from bbstream.causes.trials import Trials
from bbstream.clock import timestamp
from bbstream.engine import Key
from bbstream.errors import BbstreamError, UsageError
from bbstream.events.fields import loosely
from bbstream.events.model import Events, blame_columns
from bbstream.events.reader import EventReader
from bbstream.events.values import quoted
from bbstream.spec.conditions import Field
from bbstream.spec.durations import SECOND
from bbstream.spec.model import Spec, Window

# A dummy window for a spec that has none, since `EventReader` may otherwise skip events' times.
_ANY_WINDOW = Window(SECOND, SECOND, 0)
_SAMPLED = "There are too many slices to count them all, so the figures are from a sample."


@dataclass(frozen=True, kw_only=True)
class Question:
    since: int | None = None  # Earlier events are left out.
    at: int | None = None  # the onset, or None to find it
    length: int | None = None  # how long a period to look at, from the onset
    by: Sequence[str] = ()


class Answer(NamedTuple):
    key_fields: Sequence[str]
    fields: list[str]  # the fields that were searched for slices
    findings: dict[Key, Finding]  # keys with slices to blame first, then by most extra failures
    notes: list[str]  # notes for the user on how the input was read, such as that it was sampled


Read = Callable[[EventReader], Iterable[Events]]


def inquire(
    spec: Spec,
    question: Question,
    read: Read,
    glance: Read,
    *,
    is_stamped: bool = False,
    on_progress: Callable[[float], object] = lambda _: None,
) -> Answer:
    """`read` gives all of the input, and `glance` enough of it to show the names of its fields.
    With `is_stamped`, the source gives each record a time, as Kafka does."""
    has_times = bool(spec.time or spec.is_timed or is_stamped)
    _check(spec, question, has_times)
    spec = replace(spec, window=spec.window or (_ANY_WINDOW if has_times else None))
    named = _named_fields(spec, question.by)
    reader = EventReader(replace(spec, blame=named or _candidates(spec, glance)), blames_all=True)
    reader.fields.gathers_names = bool(question.by)
    history = _tally(reader.spec, read(reader), question, is_choosing=not named)
    if (rows := history.rows()) is None:
        raise BbstreamError("There are no events to look at, so there is nothing to blame.")
    if question.at is not None and (last := int(rows["time"].to_numpy().max())) < question.at:
        raise BbstreamError(
            f"There are no events in the period from {timestamp(question.at)}. The last one before "
            f"it is at {timestamp(last)}. Times with no zone are in UTC."
        )
    layout, notes = history.layout, [_SAMPLED] * history.is_sampled
    if question.by:
        _check_found(reader, rows)
    if not named:
        layout = _chosen(layout, rows)
    elif nested := layout.nested(rows):
        raise BbstreamError(wording.nested(layout.fields[nested[0]]))
    if not has_times:
        notes.append("The spec has no `time`, so there is no past to compare with.")
    elif question.at is not None and rows["time"].to_numpy().min() >= question.at:
        notes.append("No event is from before the onset. Times with no zone are in UTC.")
    findings: dict[Key, Finding] = {}
    done = 0
    for key, own in rows.group_by(layout.keys) if layout.keys else [((), rows)]:
        judge = partial(_judge, own, question)
        findings[key] = judge(layout) if named else _without_symptoms(judge, layout, own)
        on_progress((done := done + own.height) / rows.height)
    return Answer(spec.key_names, list(layout.fields.values()), _in_order(findings), notes)


def _check(spec: Spec, question: Question, has_times: bool) -> None:
    if spec.per:
        raise UsageError("Blame can't be used with `per`: a unit's events may differ in a field.")
    if question.length is not None and question.length <= 0:
        raise UsageError("The period to look at must be longer than 0s.")
    if not has_times and (question.at, question.length, question.since) != (None, None, None):
        raise UsageError(
            "Comparing periods needs each event's time. Add `time FIELD` to the spec, naming the "
            "field that holds it."
        )


def _named_fields(spec: Spec, names: Sequence[str]) -> tuple[Field, ...]:
    keys = {loosely(field.name) for field in spec.event_key_fields}
    for name in names:
        if loosely(name) in keys:
            raise UsageError(f"{quoted(name)} is a key field, so it has one value in each key.")
    return tuple(Field(name, name.startswith("$")) for name in dict.fromkeys(names)) or spec.blame


def _candidates(spec: Spec, glance: Read) -> tuple[Field, ...]:
    reader = EventReader(spec)
    reader.fields.gathers_names = True
    for _ in glance(reader):
        pass
    # With no field to blame, read the input with a dummy one, so a broken input is reported first.
    return choosing.candidates(spec, reader.fields.names) or (Field(""),)


def _tally(spec: Spec, batches: Iterable[Events], question: Question, is_choosing: bool) -> History:
    origin, watch = question.at or 0, choosing.ValueWatch()
    trials, history = Trials(spec, SECOND, origin), History(Layout.of(spec), origin)
    is_wanted = pl.lit(True) if question.since is None else pl.col("time") >= question.since
    if question.at is not None and question.length:
        is_wanted &= pl.col("time") < question.at + question.length
    for events in batches:
        if is_choosing and events.slices:
            known = events.accepted["row"].cast(pl.Int64).unique().sort().to_numpy()
            crowded = watch.crowded(events.slices(known)[list(trials.layout.fields)])
            trials.layout = trials.layout.without(crowded)
            history.narrow(trials.layout)
        for rows in trials.of(events, now=0):
            history.add(rows.filter(is_wanted))
    for rows in trials.finish(now=0):
        history.add(rows.filter(is_wanted))
    return history


def _check_found(reader: EventReader, rows: pl.DataFrame) -> None:
    """Raises an error, with a spelling hint, if no event has one of the blame fields."""
    columns = blame_columns(reader.spec)
    if absent := [field for column, field in columns.items() if not rows[column].count()]:
        reader.fields.unseen = frozenset(absent)
        if messages := list(reader.fields.missing().values()):
            raise BbstreamError(messages[0])


def _chosen(layout: Layout, rows: pl.DataFrame) -> Layout:
    layout = layout.without([*layout.nested(rows), *choosing.useless(layout, rows)])
    if not layout.fields:
        raise BbstreamError(
            f"No other field has from 2 to {choosing.FEW_VALUES} values at a time, so there are no "
            "slices to compare. Name the fields to look at with --by."
        )
    return layout


def _judge(rows: pl.DataFrame, question: Question, layout: Layout) -> Finding:
    if question.at is not None:
        return blame_at(Traffic(layout, rows), question.at, question.length)
    if not rows["failures"].sum():
        n = round(rows["all_n"].sum())
        return Finding(Verdict.UNCHANGED, wording.no_failures(n), n=n)
    return blame_worst(Traffic(layout, rows), question.length)


def _without_symptoms(
    judge: Callable[[Layout], Finding], layout: Layout, rows: pl.DataFrame
) -> Finding:
    """Looks for a cause without the fields that seem to be symptoms of failure, such as log level.
    If it finds no slice, it retries with those that were not yet symptoms before the onset."""
    left_out = list(choosing.symptoms(layout, rows))
    finding = judge(layout.without(left_out))
    if not left_out or finding.slices or finding.verdict == Verdict.UNCHANGED:
        return finding
    if finding.onset is None:  # With no past, nothing tells a symptom from a cause.
        why = "as it may only follow from the outcome"
        doubts = (f" The field {layout.fields[each]} was left out, {why}." for each in left_out)
        return replace(finding, text=finding.text + "".join(doubts))
    sure = set(choosing.symptoms(layout, rows, finding.onset)).intersection(left_out)
    return finding if sure == set(left_out) else judge(layout.without(sure))


def _in_order(findings: Mapping[Key, Finding]) -> dict[Key, Finding]:
    def rank(key: Key) -> tuple[bool, bool, float, str]:
        each = findings[key]
        extra = each.failures - each.n * (1 - (1 if each.before is None else each.before))
        is_calm = each.verdict == Verdict.UNCHANGED
        return not each.slices, is_calm, 0 if is_calm else -extra, str(key)

    return {key: findings[key] for key in sorted(findings, key=rank)}
