"""Tries the likeliest guesses on the sample, and keeps the first that works."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice

import polars as pl

from bbstream.engine import Engine
from bbstream.errors import BbstreamError
from bbstream.events.reader import EventReader
from bbstream.lang import parse
from bbstream.lang.formatter import format_spec
from bbstream.runtime.offline import report_batches
from bbstream.spec.model import Spec
from bbstream.spec_tests import run_test
from bbstream.starter import writing
from bbstream.starter.filters import kept_by, metrics_in
from bbstream.starter.keys import keys_in, series_in
from bbstream.starter.outcomes import Outcome, Rank, outcomes_in
from bbstream.starter.samples import Sample
from bbstream.starter.tables import Table, tables_of
from bbstream.starter.times import times_in
from bbstream.starter.totals import totals_in, weight_in
from bbstream.starter.words import field
from bbstream.starter.writing import Guesses

_MOST_TRIES = 8
_ALTERNATIVES = 3
_FIELDS_NAMED = 12

# A guess, with the rows of the sample that it would count.
Candidate = tuple[Table, Outcome]


def starter_spec(sample: Sample) -> str:
    """A formatted spec that has no warning, passes its test, and counts some of the sample."""
    with _quiet():
        tables = list(tables_of(sample))
        for guesses in islice(_guesses(tables), _MOST_TRIES):
            with suppress(BbstreamError):
                if trial := _trial(parse(writing.body(sample, guesses)), sample):
                    found, rate = trial
                    body = writing.body(sample, guesses, rate)
                    return format_spec(f"{writing.heading(sample.source, found)}\n\n{body}")
    name, fields = sample.source.names[0], tables[0].frame.columns[:_FIELDS_NAMED]
    if not fields:
        raise BbstreamError(
            f"{name} is in no format that can be told by looking. Start a spec with "
            '`parse as regex "…"` for other text, or with `parse as protobuf`.'
        )
    raise BbstreamError(
        f"No field of {name} looks like an outcome. Start a spec with `success CONDITION`, on "
        f"fields such as {', '.join(map(field, fields))}."
    )


def _guesses(tables: list[Table]) -> Iterator[Guesses]:
    """Completes each guess at the outcome with the rest of a spec, the likeliest first."""
    candidates = [each for table in tables for each in _candidates(table)]
    candidates.sort(key=lambda each: each[1].likelihood, reverse=True)
    for index, (table, outcome) in enumerate(candidates):
        frame = table.frame
        rivals = [rival for other, rival in candidates[index + 1 :] if other.each == table.each]
        times, (weight, is_weighted) = times_in(frame), weight_in(frame, outcome)
        # Keep fields that look like outcomes out of the keys, or each rate would be 0 or 1.
        verdicts = (rival.fields[0] for rival in rivals if rival.rank >= Rank.NAMED)
        taken = {*outcome.fields, *verdicts, weight or "", times.field if times else ""}
        keys = keys_in(frame, outcome, taken)
        in_order = frame.sort(pl.lit(times.times), maintain_order=True) if times else frame
        yield Guesses(
            table,
            outcome,
            [(each, series_in(in_order, each, keys)) for each in _alternatives(outcome, rivals)],
            weight if is_weighted else None,
            None if is_weighted else weight,
            keys,
            series_in(in_order, outcome, keys),
            times,
        )


def _candidates(table: Table) -> Iterator[Candidate]:
    if table.line_format == "otlp" and "status.code" in table.frame:
        why = "A span succeeds unless its status is 2, which is ERROR."
        yield table, Outcome(Rank.EXPLICIT, True, ("status.code",), "success status.code != 2", why)
    metrics, has_repeats = metrics_in(table.frame)
    for metric in metrics:
        lines = table._replace(frame=kept_by(metric.filters, table.frame))
        for counted, outcome in _outcomes(lines, {metric.value_field: metric.name}):
            yield counted, outcome._replace(filters=(*metric.filters, *outcome.filters))
    if not has_repeats:
        yield from _outcomes(table, {})


def _outcomes(table: Table, meanings: dict[str, str]) -> Iterator[Candidate]:
    """Yields each guess at the outcome. `meanings` maps a column to a more telling name to guess
    from: for a `value` column, the name of the metric that it holds."""
    frame = table.frame
    found = list(totals_in(frame))
    # An outcome tends to be a table's last column, so go backwards to let later columns win ties.
    for column in reversed(frame.get_columns()):
        found += outcomes_in(frame, column, meanings.get(column.name, column.name))
    for outcome in found:
        # Under `each`, skip a field from outside the list, as it would count once for each element.
        if outcome.fields[0] not in table.inherited:
            yield table._replace(frame=kept_by(outcome.filters, frame)), outcome


def _alternatives(chosen: Outcome, rivals: list[Outcome]) -> list[Outcome]:
    """The next best guesses, one for each field."""
    best = {chosen.fields[0]: chosen}
    for rival in rivals:
        # Skip a weak `counts` guess, as one column often stays below another by chance.
        is_chance = rival.is_totals and rival.rank < Rank.TOTALS and chosen.rank >= Rank.NAMED
        if rival.effective_rank >= Rank.DURATION and not is_chance:
            best.setdefault(rival.fields[0], rival)
    return list(best.values())[1 : 1 + _ALTERNATIVES]


def _trial(spec: Spec, sample: Sample) -> tuple[str, float] | None:
    """Runs the spec on the sample. Returns what it counted and the rate, or None if it fails."""
    if spec.warnings or any(run_test(spec, test) for test in spec.tests):
        return None
    reader = EventReader(spec)
    batches = list(sample.events(reader))
    reader.check_fields()
    engine = Engine(replace(spec, report=()))
    counts = [each for batch in report_batches(engine, batches) for each in batch.counts]
    engine.check_baseline()
    successes, failures = sum(c.successes for c in counts), sum(c.failures for c in counts)
    if not successes + failures:
        return None
    found = f"In the sample, {successes:,} of {successes + failures:,} trials succeed."
    rejected = sum(events.rejected.height for events in batches)
    found += f" It rejects {rejected:,} of the records, and `run` says why." * bool(rejected)
    return found, successes / (successes + failures)


@contextmanager
def _quiet() -> Iterator[None]:
    """Silences the readers' warnings, which would be about guesses that the user never sees."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)
