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
from bbstream.starter.keys import keys_in, series_in
from bbstream.starter.outcomes import Outcome, outcomes_in, weight_of
from bbstream.starter.samples import Sample
from bbstream.starter.tables import Table, tables_of
from bbstream.starter.times import times_in
from bbstream.starter.words import field
from bbstream.starter.writing import Guesses

_MOST_TRIES = 8
_OTHERS_SHOWN = 2
_PLAUSIBLE = 3  # the score from which another outcome is worth a mention
_FIELDS_NAMED = 12


def starter_spec(sample: Sample) -> str:
    """A formatted spec that has no warning, passes its test, and counts some of the sample."""
    with _quiet():
        tables = list(tables_of(sample))
        for guesses in islice(_guesses(tables), _MOST_TRIES):
            body = writing.body(sample, guesses)
            with suppress(BbstreamError):
                if found := _trial(parse(body), sample):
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
    found = [(table, outcomes_in(table.frame, table.line_format)) for table in tables]
    ranked = ((table, outcome, rivals) for table, rivals in found for outcome in rivals)
    for table, outcome, rivals in sorted(ranked, key=lambda each: -each[1].score):
        if outcome.where:
            table = table._replace(
                frame=table.frame.filter(table.frame[outcome.where].is_not_null())
            )
        frame = table.frame
        times, weight = times_in(frame), weight_of(frame, outcome)
        keys = keys_in(
            frame, outcome, {*outcome.fields, weight or "", times.field if times else ""}
        )
        in_order = frame.sort(pl.lit(times.times), maintain_order=True) if times else frame
        series = series_in(in_order, outcome, keys)
        yield Guesses(table, outcome, _others(outcome, rivals), weight, keys, series, times)


def _others(chosen: Outcome, rivals: list[Outcome]) -> list[Outcome]:
    plausible = (each for each in rivals if each.score >= max(_PLAUSIBLE, chosen.score - 4))
    others = (each for each in plausible if each.fields != chosen.fields)
    return sorted(others, key=lambda each: -each.score)[:_OTHERS_SHOWN]


def _trial(spec: Spec, sample: Sample) -> str | None:
    """What the spec makes of the sample, if it works."""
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
    return found + f" It rejects {rejected:,} of the records, and `run` says why." * bool(rejected)


@contextmanager
def _quiet() -> Iterator[None]:
    """What a wrong guess makes the readers say is of no use to anyone."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)
