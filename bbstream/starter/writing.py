"""Guesses as the text of a spec, each under a comment that says why it was made."""

import json
import shlex
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bbstream.connectors.files.paths import STDIN
from bbstream.lang.printer import format_value
from bbstream.spec.addresses import Address
from bbstream.spec.durations import UNITS
from bbstream.spec.formats import FORMATS
from bbstream.starter.keys import Keys
from bbstream.starter.outcomes import Event, Outcome
from bbstream.starter.samples import Sample
from bbstream.starter.tables import Table
from bbstream.starter.times import Times
from bbstream.starter.words import common_values, field
from bbstream.text import printable

_WIDTH = 100
_OTHERS_NAMED = 5
_FEWEST_WINDOWS = 5


class Guesses(NamedTuple):
    table: Table
    outcome: Outcome
    other_outcomes: list[Outcome]
    weight: str | None
    keys: Keys
    series: list[str] | None  # None unless the counts are cumulative
    times: Times | None


def heading(source: Address, found: str) -> str:
    argument = printable(f"kafka:{source.names[0]}" if source.topics else source.names[0])
    command = f"bbstream run THIS_FILE {'--until-end' if source.topics else shlex.quote(argument)}"
    origin = "standard input" if argument == STDIN else argument
    about = f"Every line here is a guess from {origin}, so check it. {found}"
    return "\n".join([*_comment(about), "#", f"#   {command}"])


def body(sample: Sample, guesses: Guesses) -> str:
    source = sample.source
    paragraphs = [
        [f"from kafka {format_value(source.names[0])}"] if source.topics else [],
        _shaping(guesses),
        _outcome(guesses),
        _keys(guesses.keys),
        _time(guesses, sample.is_recorded),
        _model(guesses.keys),
        _test(guesses),
    ]
    return "\n\n".join(filter(None, map("\n".join, paragraphs)))


def _comment(text: str) -> list[str]:
    lines = textwrap.wrap(
        printable(text), _WIDTH - 2, break_long_words=False, break_on_hyphens=False
    )
    return [f"# {line}" for line in lines]


def _shaping(guesses: Guesses) -> Iterator[str]:
    table, outcome = guesses.table, guesses.outcome
    if table.line_format:
        yield from _comment(f"The records look like {FORMATS[table.line_format].summary}.")
        yield f"parse as {table.line_format}"
    used = [*outcome.fields, *guesses.keys.fields, *(guesses.series or ()), outcome.where]
    used += [guesses.weight or "", guesses.times.field if guesses.times else "", table.each]
    for name, format in table.parses.items():
        if any(each.startswith(f"{name}.") for each in used):
            yield from _comment(f"The text of {field(name)} looks like {FORMATS[format].summary}.")
            yield f"parse {field(name)} as {format}"
    if table.each:
        yield from _comment("Each element of this list is taken as an event.")
        yield f"each {field(table.each)}"


def _outcome(guesses: Guesses) -> Iterator[str]:
    outcome, series = guesses.outcome, guesses.series
    if outcome.where:
        yield from _comment(
            f"Records with no {field(outcome.where)} seem to be about something else."
        )
        yield f"where {field(outcome.where)} is not null"
    yield from _comment(outcome.why)
    if outcome.default:
        yield f"default {outcome.default}"
    if series is None:
        yield outcome.statement
    else:
        yield from _comment("Both only rise, as counters do, so each record adds just its rise.")
        per = f" per {', '.join(map(field, series))}" * bool(series)
        yield f"{outcome.statement} cumulative{per}"
    if guesses.weight:
        yield from _comment("Each record seems to stand for this many events.")
        yield f"weight {field(guesses.weight)}"
    for other in guesses.other_outcomes:
        yield f"# Or: {other.statement}"


def _keys(keys: Keys) -> Iterator[str]:
    if keys.arm:
        yield from _comment(f"By its name, {field(keys.arm)} holds the arms of an experiment.")
        baseline = f" baseline {format_value(keys.baseline)}" if keys.baseline else ""
        yield f"compare {field(keys.arm)}{baseline}"
    if keys.by:
        yield from _comment(
            f"{field(keys.by)} looks like a key: each value gets a rate of its own."
        )
        yield f"by {field(keys.by)}"
    if keys.others:
        others = ", ".join(map(field, keys.others[:_OTHERS_NAMED]))
        yield from _comment(f"`by` could also take {others}.")
    elif not keys.fields:
        yield from _comment("No field looks like a key, so all events share one rate.")


def _time(guesses: Guesses, has_stamps: bool) -> Iterator[str]:
    times, unit = guesses.times, "m"
    if times:
        rival = f" {format_value(times.rival)} fits them too." if times.rival else ""
        yield from _comment(f"{field(times.field)} holds times.{rival}")
        yield f"time {field(times.field)}" + f" format {format_value(times.format)}" * bool(
            times.format
        )
        unit = _window_unit(times)
    elif has_stamps:
        yield from _comment("No field holds times, so an event's time is its Kafka timestamp.")
    else:
        yield from _comment("No field holds times, which a `window` would need.")
        return
    yield from _comment(
        f"All events count together. For a rate in each period, add: window 1{unit}"
    )


def _window_unit(times: Times) -> str:
    """The largest that gives several windows, or that the times are rounded to."""
    known = times.times.drop_nulls().to_numpy()
    fits = (
        u
        for u in "dh"
        if np.ptp(known) >= _FEWEST_WINDOWS * UNITS[u] or not (known % UNITS[u]).any()
    )
    return next(fits, "m")


def _model(keys: Keys) -> Iterator[str]:
    learn = " `bbstream fit` learns a better one from many keys." * bool(keys.by)
    yield from _comment(f"This prior knows nothing about the rate.{learn}")
    yield "prior uniform"
    yield (
        "report mean, interval" + ", p_best" * bool(keys.arm) + ", difference" * bool(keys.baseline)
    )


def _test(guesses: Guesses) -> Iterator[str]:
    """Its events are made up, but for a key, so that no one's record ends up in a repository."""
    table, outcome = guesses.table, guesses.outcome
    shared: dict[str, object] = {
        name: next(iter(common_values(table.frame[name])), "a") for name in guesses.keys.fields
    }
    if table.line_format == "otlp":  # one event would take half a page
        key = ", ".join(f"{field(name)} {format_value(value)}" for name, value in shared.items())
        yield 'test "eight successes in ten" {'
        yield f"given {f'for {key}: ' * bool(key)}8 successes, 2 failures"
        yield from ("expect mean = 0.75", "}")
        return
    shared |= dict.fromkeys(filter(None, [outcome.where, *(guesses.series or ())]), "a")
    name, events, successes, failures = _totals(guesses) if outcome.counts else _events(guesses)
    yield f'test "{name}" {{'
    for minute, event in enumerate(events):
        record = {**shared, **event}
        if table.each:
            record = {table.each: [record]}
        at = f'at "2026-01-01T00:0{minute}:00Z": ' * (
            guesses.series is not None and bool(guesses.times)
        )
        yield f"given {at}{json.dumps(record, ensure_ascii=False)}"
    yield from (f"expect successes = {successes}, failures = {failures}", "}")


def _events(guesses: Guesses) -> tuple[str, list[Event], int, int]:
    outcome, weight = guesses.outcome, {guesses.weight: 10} if guesses.weight else {}
    events: list[Event] = [
        {**event, **weight} for event in (outcome.success or {}, *outcome.failures)
    ]
    copies = 10 if weight else 1
    return "only the first event is a success", events, copies, copies * len(outcome.failures)


def _totals(guesses: Guesses) -> tuple[str, list[Event], int, int]:
    part, whole = guesses.outcome.counts
    events: list[Event] = [{part: 2, whole: 10}, {part: 5, whole: 30}]
    name, some, rest = (
        ("totals add up", 7, 33) if guesses.series is None else ("only the rise counts", 3, 17)
    )
    return (name, events, rest, some) if guesses.outcome.is_failures else (name, events, some, rest)
