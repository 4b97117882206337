"""Finds a sample's records that should not be counted, and the `where` that leaves them out."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import polars as pl

from bbstream.events.values import numbers, outcomes
from bbstream.lang.printer import format_value, format_values
from bbstream.starter.words import (
    BAD,
    GOOD,
    VERDICTS,
    common_values,
    ends_in,
    field,
    mentions,
    words_in,
)

_REQUESTS = "method path url uri route endpoint"
_RECORD_KINDS = "msg message event action type kind stage phase"
_UNFINISHED = """pending queued running progress waiting scheduled created started starting
preparing building processing manual skipped skip ignored"""
_MOST_KINDS = 12
_MOST_METRICS = 4


class Filter(NamedTuple):
    """One condition of a `where`."""

    field: str
    condition: str
    why: str
    kept: pl.Series  # Which rows of the sample meet the condition.
    example: Mapping[str, object] = {}  # What a test's event needs in order to meet it.


class Metric(NamedTuple):
    """One metric of a table that has a line for each measurement, as k6 writes."""

    name: str
    value_field: str
    filters: tuple[Filter, ...]


def metrics_in(frame: pl.DataFrame) -> tuple[list[Metric], bool]:
    """For a table with a row per measurement, as k6 writes: the metrics likeliest to hold an
    outcome, and whether one event seems to have rows for several metrics."""
    names = (c for c in frame if words_in(c.name)[-2:] in (("metric",), ("metric", "name")))
    values = (c for c in frame if ends_in(c.name, "value") and numbers(c).count() > len(c) / 2)
    name, value = next(names, None), next(values, None)
    if name is None or value is None or name.n_unique() < 2:
        return [], False
    has_value = [_is_present(value)] if value.has_nulls() else []
    why = "Each line is one measurement, so an event counts once only if one metric is read."
    binary = set(name) - set(name.filter(value.is_not_null() & outcomes(value).is_null()))
    likeliest = sorted(
        common_values(name),
        key=lambda each: not (each in binary and mentions(each, f"{GOOD} {BAD}")),
    )
    metrics = []
    for each in likeliest[:_MOST_METRICS]:
        condition = f"{field(name.name)} == {format_value(each)}"
        is_named = Filter(name.name, condition, why, name.eq_missing(each), {name.name: each})
        metrics.append(Metric(each, value.name, (is_named, *has_value)))
    distinct = frame.drop(value.name).unique()
    return metrics, distinct.width == 1 or distinct.drop(name.name).n_unique() < distinct.height


def filters_for(frame: pl.DataFrame, outcome: pl.Series) -> list[Filter]:
    """Filters to leave out records that would wrongly count as failures, such as queued jobs."""
    found = [*_unfinished(frame, outcome), *_steps(frame)]
    if outcome.has_nulls():
        found += next(([each] for each in _other_records(frame, outcome)), [])
    return found


def endings(column: pl.Series, words: list[str]) -> Iterator[Filter]:
    """In a log with a line per stage (run, output, pass), keeps lines that hold one of `words`."""
    if ends_in(column.name, _RECORD_KINDS):
        why = f"A record with another {field(column.name)} has no outcome."
        condition = f"{field(column.name)} in ({format_values(words)})"
        yield Filter(column.name, condition, why, column.is_in(words).fill_null(False))


def kept_by(filters: tuple[Filter, ...], frame: pl.DataFrame) -> pl.DataFrame:
    return frame.filter(*(each.kept for each in filters)) if filters else frame


def _unfinished(frame: pl.DataFrame, outcome: pl.Series) -> Iterator[Filter]:
    """Filters out jobs that are running or were skipped, as their outcome or status field shows."""
    for column in frame:
        if column.name == outcome.name:
            words = common_values(column)
        elif ends_in(column.name, VERDICTS):
            words = _only_without(column, outcome)
        else:
            words = []
        words = [w for w in words[:_MOST_KINDS] if ends_in(w, _UNFINISHED) and not mentions(w, BAD)]
        if ends_in(column.name, _UNFINISHED) and column.name != outcome.name:
            words = [word for word in _only_without(column, outcome) if word.lower() == "true"]
        if words:
            yield _is_none_of(column, words, "Work that was skipped or has not ended is no trial.")


def _steps(frame: pl.DataFrame) -> Iterator[Filter]:
    """Finds the steps of a job, which Slurm lists as 17.batch and 17.0 below job 17."""
    for column in frame:
        if ends_in(column.name, "id") and not column.has_nulls():
            is_step = column.str.contains(".", literal=True)
            parents = column.filter(is_step).str.replace(r"\..*", "")
            if is_step.any() and parents.is_in(column.implode()).sum() > len(parents) / 2:
                why = f"A {field(column.name)} with a dot is a part of another record's work."
                condition = f'{field(column.name)} not like "*.*"'
                yield Filter(column.name, condition, why, ~is_step, {column.name: "1"})


def _other_records(frame: pl.DataFrame, outcome: pl.Series) -> Iterator[Filter]:
    """Filters out log lines that aren't finished requests, but keeps a request with no outcome."""
    others = [column for column in frame if column.name != outcome.name]
    for column in (each for each in others if mentions(each.name, _REQUESTS)):
        if column.has_nulls() and not column.filter(outcome.is_not_null()).has_nulls():
            yield _is_present(column)
    for column in others:
        if ends_in(column.name, _RECORD_KINDS) and column.n_unique() <= _MOST_KINDS:
            # Drop only "started" and the like. "request timed out" has no status, but is a failure.
            kinds = [
                kind
                for kind in _only_without(column, outcome)
                if mentions(kind, "start started starting begin incoming received")
                and not mentions(kind, BAD)
            ]
            if kinds:
                why = "These records only announce work, whose outcome is in a later record."
                yield _is_none_of(column, kinds, why)


def _only_without(column: pl.Series, outcome: pl.Series) -> list[str]:
    """The column's values that never come with an outcome."""
    with_outcome = set(column.filter(outcome.is_not_null()))
    return [value for value in common_values(column) if value not in with_outcome]


def _is_present(column: pl.Series) -> Filter:
    name = field(column.name)
    why = f"Records with no {name} seem to be about something else."
    return Filter(column.name, f"{name} is not null", why, column.is_not_null(), {column.name: "a"})


def _is_none_of(column: pl.Series, values: list[str], why: str) -> Filter:
    # `not in` alone would also leave out a record that lacks the field, which may be a failure.
    name = field(column.name)
    condition = f"({name} is null or {name} not in ({format_values(values)}))"
    kept = ~column.is_in(values).fill_null(False)
    return Filter(column.name, condition, why, kept, {column.name: "a"})
