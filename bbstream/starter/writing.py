"""Writes guesses as the text of a spec, each under a comment that says why it was made."""

import shlex
from collections.abc import Iterator
from typing import NamedTuple

from bbstream.connectors.files.paths import STDIN
from bbstream.lang.printer import format_value
from bbstream.spec.addresses import Address
from bbstream.spec.formats import FORMATS
from bbstream.starter.keys import Keys
from bbstream.starter.outcomes import Event, Outcome, Rank
from bbstream.starter.samples import Sample
from bbstream.starter.tables import Table
from bbstream.starter.times import Times
from bbstream.starter.words import comment, common_values, field
from bbstream.text import printable

_OTHERS_NAMED = 5
_OBJECTIVES = (99.9, 99, 95, 90, 80, 50)  # in percent
_MOST_BLAMED = 4
# The window and `over` span to suggest for `usual`, by the unit that the sample's times are rounded
# to. Longer windows need a longer history.
_USUAL = {"m": ("10m", "14d"), "h": ("1h", "14d"), "d": ("1d", "60d")}


class Guesses(NamedTuple):
    table: Table
    outcome: Outcome
    alternatives: list[tuple[Outcome, list[str] | None]]  # other guesses, each with its `series`
    weight: str | None
    doubtful_weight: str | None  # A possible weight, which is only offered in a comment.
    keys: Keys
    series: list[str] | None  # The `per` fields of `cumulative`, or None if not cumulative.
    times: Times | None


def heading(source: Address, found: str) -> str:
    argument = printable(f"kafka:{source.names[0]}" if source.topics else source.names[0])
    command = f"bbstream run THIS_FILE {'--until-end' if source.topics else shlex.quote(argument)}"
    origin = "standard input" if argument == STDIN else argument
    about = f"Every line here is a guess from {origin}, so check it. {found}"
    return "\n".join([*comment(about), "#", f"#   {command}"])


def body(sample: Sample, guesses: Guesses, rate: float = 0) -> str:
    """The spec below its heading. `rate` is the sample's success rate, once that is known."""
    source = sample.source
    paragraphs = [
        [f"from kafka {format_value(source.names[0])}"] if source.topics else [],
        _transforms(guesses),
        _outcome(guesses),
        _alternatives(guesses),
        _keys(guesses.keys),
        _time(guesses, sample.is_recorded),
        _model(guesses.keys),
        *_offers(guesses.keys, guesses.times, sample.is_recorded, rate),
        _second_outcome(guesses),
        _test(guesses),
    ]
    return "\n\n".join(filter(None, map("\n".join, paragraphs)))


def _transforms(guesses: Guesses) -> Iterator[str]:
    table = guesses.table
    if table.line_format:
        yield from comment(f"The records look like {FORMATS[table.line_format].summary}.")
        yield f"parse as {table.line_format}"
    for name, format in _parses(guesses, guesses.outcome).items():
        yield from comment(f"The text of {field(name)} looks like {FORMATS[format].summary}.")
        yield f"parse {field(name)} as {format}"
    if table.each:
        yield from comment("Each element of this list is taken as an event.")
        yield f"each {field(table.each)}"


def _parses(guesses: Guesses, outcome: Outcome) -> dict[str, str]:
    """The fields that a spec with this outcome must parse, each with its format."""
    used = [*outcome.fields, *(each.field for each in outcome.filters), *guesses.keys.fields]
    used += [*(guesses.series or ()), guesses.weight or "", guesses.table.each]
    used += [guesses.times.field] if guesses.times else []
    return {
        name: format
        for name, format in guesses.table.parses.items()
        if any(each.startswith(f"{name}.") for each in used)
    }


def _outcome(guesses: Guesses) -> Iterator[str]:
    outcome, series = guesses.outcome, guesses.series
    if outcome.filters:
        yield from comment(" ".join(dict.fromkeys(each.why for each in outcome.filters)))
        yield _where(outcome)
    yield from comment(outcome.why)
    if outcome.default:
        yield f"default {outcome.default}"
    if series is None:
        yield outcome.statement
    else:
        yield from comment("Both only rise, as counters do, so each record adds just its rise.")
        yield outcome.statement + _cumulative(series)
    if guesses.weight:
        yield from comment("Each record seems to stand for this many events.")
        yield f"weight {field(guesses.weight)}"
    elif guesses.doubtful_weight:
        yield "# If each record stands for many events, add:"
        yield f"#   weight {field(guesses.doubtful_weight)}"


def _where(outcome: Outcome) -> str:
    conditions = [each.condition for each in outcome.filters]
    if len(conditions) == 1 and conditions[0].startswith("("):
        return f"where {conditions[0][1:-1]}"
    return f"where {' and '.join(conditions)}"


def _alternatives(guesses: Guesses) -> Iterator[str]:
    """Writes each other guess as one line with all that it needs, so that it can be pasted."""
    if guesses.alternatives:
        yield "# The next best guesses. Paste one over the paragraph above, and then mend the test."
    parsed = _parses(guesses, guesses.outcome)
    for other, series in guesses.alternatives:
        needed = _parses(guesses, other).items()
        parts = [f"parse {field(name)} as {form}" for name, form in needed if name not in parsed]
        parts += [_where(other)] if other.filters else []
        parts += [f"default {other.default}"] if other.default else []
        parts += [other.statement]
        if series is not None:
            parts[-1] += _cumulative(series)
        elif guesses.weight and not other.is_totals:
            parts += [f"weight {field(guesses.weight)}"]
        yield f"#   {'; '.join(parts)}"


def _cumulative(series: list[str]) -> str:
    return " cumulative" + f" per {', '.join(map(field, series))}" * bool(series)


def _keys(keys: Keys) -> Iterator[str]:
    if keys.arm:
        yield from comment(f"By its name, {field(keys.arm)} holds the arms of an experiment.")
        baseline = f" baseline {format_value(keys.baseline)}" if keys.baseline else ""
        yield f"compare {field(keys.arm)}{baseline}"
    if keys.by:
        yield from comment(f"{field(keys.by)} looks like a key: each value gets a rate of its own.")
        yield f"by {field(keys.by)}"
    if keys.others:
        others = ", ".join(map(field, keys.others[:_OTHERS_NAMED]))
        yield from comment(f"`by` could also take {others}.")
    elif not keys.fields:
        yield from comment("No field looks like a key, so all events share one rate.")


def _time(guesses: Guesses, has_stamps: bool) -> Iterator[str]:
    times, unit = guesses.times, "m"
    if times:
        rival = f" {format_value(times.rival)} fits them too." if times.rival else ""
        yield from comment(f"{field(times.field)} holds times.{rival}")
        format = f" format {format_value(times.format)}" if times.format else ""
        yield f"time {field(times.field)}{format}"
        unit = times.window_unit()
    elif has_stamps:
        yield from comment("No field holds times, so an event's time is its Kafka timestamp.")
    else:
        yield from comment("No field holds times, which a `window` would need.")
        return
    yield from comment(f"All events count together. For a rate in each period, add: window 1{unit}")


def _model(keys: Keys) -> Iterator[str]:
    learn = " `bbstream fit` learns a better one from many keys." * bool(keys.by)
    yield from comment(f"This prior knows nothing about the rate.{learn}")
    yield "prior uniform"
    of_arms = ", p_best" * bool(keys.arm) + ", difference" * bool(keys.baseline)
    yield f"report mean, interval{of_arms}"


def _offers(keys: Keys, times: Times | None, has_stamps: bool, rate: float) -> Iterator[list[str]]:
    """Yields paragraphs of lines to paste, for decisions that a sample can't make for its user."""
    unit = times.rounding_unit() if times else "m" if has_stamps else None
    yield from _dependence(keys, has_times=unit is not None)
    yield from _decisions(keys, unit, rate)
    if unit and not keys.arm:
        window, span = _USUAL[unit]
        yield _offer(
            "If there is no objective, this alerts when the rate falls under its own normal.",
            f"window {window}; report usual over {span}; alert dip when below usual over {span}",
        )
        if keys.others:
            yield _offer(
                "To have each alert name the slice that is to blame, add this too.",
                f"blame {', '.join(map(field, keys.others[:_MOST_BLAMED]))}",
            )


def _dependence(keys: Keys, has_times: bool) -> Iterator[list[str]]:
    if keys.cluster:
        name = field(keys.cluster)
        yield _offer(
            f"Values of {name} repeat. If events with the same {name} are alike, the intervals "
            "are too narrow without this line. It doesn't go with a `window`.",
            f"cluster by {name}",
        )
    elif keys.arm and has_times:
        yield _offer(
            "If the arms' shares of the traffic ever change, this compares them day by day.",
            "stratify every 1d",
        )


def _decisions(keys: Keys, unit: str | None, rate: float) -> Iterator[list[str]]:
    objective = next((each for each in _OBJECTIVES if each < 100 * rate), None)
    lines = []
    if objective and unit:
        lines.append(f"window 1{unit}; objective {objective}%; alert page when burning fast")
        lines.append("alert ticket when burning slowly; alert silent when gone quiet")
    if keys.baseline:
        lines.append("require p_beats_baseline margin=-0.5% > 0.95")
    elif objective:
        lines.append(f"require P(rate > {objective}%) > 0.95")
    if lines:
        job = "To page on an objective, or to gate a deploy" if lines[1:] else "To gate a deploy"
        yield _offer(f"{job}, add the following, with figures of your own.", *lines)


def _offer(about: str, *lines: str) -> list[str]:
    return [*comment(about), *(f"#   {line}" for line in lines)]


def _second_outcome(guesses: Guesses) -> Iterator[str]:
    """Offers a test of latency as a second named outcome, beside the main guess."""
    first, parsed = guesses.outcome, _parses(guesses, guesses.outcome)
    for other, _ in () if first.is_totals else guesses.alternatives:
        is_ready = _parses(guesses, other).keys() <= parsed.keys()
        if other.rank == Rank.DURATION != first.rank and is_ready:
            default = f"default {other.default}; " if other.default else ""
            yield "# To count speed too, replace the `success` line by these, and mend the test."
            yield f"#   {first.statement} as good"
            yield f"#   {default}{other.statement} as fast"
            return


def _test(guesses: Guesses) -> Iterator[str]:
    """Writes a test of invented events with a real key, so no real record ends up in the spec."""
    table, outcome = guesses.table, guesses.outcome
    shared: dict[str, object] = {
        name: next(iter(common_values(table.frame[name])), "a") for name in guesses.keys.fields
    }
    if table.line_format == "otlp":  # An OTLP event is too long, so just state the counts.
        key = ", ".join(f"{field(name)} {format_value(value)}" for name, value in shared.items())
        yield 'test "eight successes in ten" {'
        yield f"given {f'for {key}: ' * bool(key)}8 successes, 2 failures"
        yield from ("expect mean = 0.75", "}")
        return
    shared |= dict.fromkeys(guesses.series or (), "a")
    for each in outcome.filters:
        shared = {**each.example, **shared}
    name, events, successes, failures = _totals(guesses) if outcome.is_totals else _events(guesses)
    yield f'test "{name}" {{'
    is_ordered = guesses.series is not None and guesses.times
    for minute, event in enumerate(events):
        record = {table.each: [{**shared, **event}]} if table.each else {**shared, **event}
        at = f'at "2026-01-01T00:0{minute}:00Z": ' if is_ordered else ""
        yield f"given {at}{format_value(record)}"
    yield from (f"expect successes = {successes}, failures = {failures}", "}")


def _events(guesses: Guesses) -> tuple[str, list[Event], int, int]:
    outcome, weight = guesses.outcome, {guesses.weight: 10} if guesses.weight else {}
    events: list[Event] = [{**event, **weight} for event in outcome.examples]
    copies = 10 if weight else 1
    return "only the first event is a success", events, copies, copies * (len(events) - 1)


def _totals(guesses: Guesses) -> tuple[str, list[Event], int, int]:
    part, whole = guesses.outcome.fields
    events: list[Event] = [{part: 2, whole: 10}, {part: 5, whole: 30}]
    name, some, rest = (
        ("totals add up", 7, 33) if guesses.series is None else ("only the rise counts", 3, 17)
    )
    successes, failures = (rest, some) if guesses.outcome.counts_failures else (some, rest)
    return name, events, successes, failures
