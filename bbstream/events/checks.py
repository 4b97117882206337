"""What an event must satisfy to be counted, and what to say of one that doesn't."""

import re
from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np
import polars as pl

from bbstream.events.conditions import matches
from bbstream.events.values import AMBIGUOUS_NUMBER, POINTED_THOUSANDS, numbers, outcomes, quoted
from bbstream.spec.conditions import Comparison, Condition, Field, Subject, predicates, subjects
from bbstream.spec.model import Compare, Counts

MAX_COUNT = 10**15


class CheckedRecords:
    """Records on their way through the checks. The first check that a record fails rejects it."""

    def __init__(self, rows: pl.Series, text: dict[Field, pl.Series]) -> None:
        self.rows = rows
        self.text = text
        self.is_pending = np.ones(len(rows), bool)
        self.rejected: dict[int, str] = {}

    def reject(self, is_bad: pl.Series, explain: Callable[..., str], *fields: Field) -> None:
        """`explain` is given the text of each of the fields."""
        if not is_bad.any():
            return
        bad = np.flatnonzero(is_bad.fill_null(False).to_numpy() & self.is_pending)
        self.is_pending[bad] = False
        texts = [self.text[field].gather(bad).to_list() for field in fields]
        reasons = map(cache(explain), *texts)
        self.rejected.update(zip(self.rows.gather(bad).to_list(), reasons, strict=True))

    def require(self, values: pl.Series, explain: Callable[..., str], *fields: Field) -> pl.Series:
        """Reject the records that have no value."""
        if values.has_nulls():
            self.reject(values.is_null(), explain, *fields)
        return values


class EventCondition:
    """A condition over events."""

    def __init__(self, condition: Condition) -> None:
        named = dict.fromkeys(each for each in subjects(condition) if isinstance(each, Field))
        self._fields = list(named)
        self._numeric = [field for field in named if field in _compared_with_numbers(condition)]
        places: dict[Subject, int] = {field: place for place, field in enumerate(named)}
        self._truth = matches(
            condition,
            lambda field: pl.col(f"text_{places[field]}"),
            lambda field: pl.col(f"number_{places[field]}"),
        )

    def successes(self, batch: CheckedRecords) -> pl.Series:
        return batch.require(self._evaluate(batch), self._why_unknown, *self._fields)

    def wanted(self, batch: CheckedRecords) -> pl.Series:
        """An amount that we can't read, such as 1,234 or $5, must not be filtered out unnoticed."""
        truth = self._evaluate(batch)
        if not truth.has_nulls():
            return truth
        for field in self._numeric:
            text = batch.text[field]
            is_unread = truth.is_null() & numbers(text).is_null() & text.str.contains(r"\d")
            batch.reject(is_unread, partial(_not_a_number, field), field)
        return truth.fill_null(False)

    def _evaluate(self, batch: CheckedRecords) -> pl.Series:
        columns = {}
        for index, field in enumerate(self._fields):
            columns[f"text_{index}"] = batch.text[field]
            if field in self._numeric:
                columns[f"number_{index}"] = numbers(batch.text[field])
        return pl.DataFrame(columns).select(self._truth).to_series()

    def _why_unknown(self, *texts: str | None) -> str:
        causes = (
            _not_a_number(field, text) if field in self._numeric else _is(field, text)
            for field, text in zip(self._fields, texts, strict=True)
        )
        return f"success is unknown: {'; '.join(causes)}"


def read_outcomes(field: Field, batch: CheckedRecords) -> pl.Series:
    def explain(text: str | None) -> str:
        if text is None:
            return f"outcome is missing: {field.name} is null or absent"
        return f"outcome {quoted(text)} is not 0 or 1"

    return batch.require(outcomes(batch.text[field]), explain, field)


def read_counts(counts: Counts, batch: CheckedRecords) -> tuple[pl.Series, pl.Series]:
    """Successes and trials."""

    def explain(successes: str, trials: str) -> str:
        return f"more successes ({quoted(successes)}) than trials ({quoted(trials)})"

    successes, trials = _read_count(counts.successes, batch), _read_count(counts.trials, batch)
    batch.reject(successes > trials, explain, counts.successes, counts.trials)
    return successes, trials


def check_arms(compare: Compare, batch: CheckedRecords) -> None:
    def explain(text: str | None) -> str:
        if not text:
            return f"no arm: {compare.field.name} is missing"
        return f"arm {quoted(text)} is not one of those compared"

    arms = batch.require(batch.text[compare.field], explain, compare.field)
    is_stray = arms == "" if compare.arms is None else ~arms.is_in(compare.arms)
    batch.reject(is_stray, explain, compare.field)


def _read_count(field: Field, batch: CheckedRecords) -> pl.Series:
    text, explain = batch.text[field], partial(_not_a_count, field)
    counts = text.cast(pl.Int64, strict=False)
    if counts.has_nulls():
        values = numbers(text)
        counts = batch.require(values.cast(pl.Int64, strict=False), explain, field)
        # In a count, 1.000 is as likely a thousand as one.
        batch.reject((counts != values) | text.str.contains(POINTED_THOUSANDS), explain, field)
    batch.reject((counts < 0) | (counts > MAX_COUNT), explain, field)
    return counts


def _compared_with_numbers(condition: Condition) -> Iterator[Subject]:
    for each in predicates(condition):
        values = [each.value] if isinstance(each, Comparison) else getattr(each, "values", ())
        if any(type(value) in (int, float) for value in values):
            yield each.subject


def _is(field: Field, text: str | None) -> str:
    return f"{field.name} is {'missing' if text is None else quoted(text)}"


def _not_a_number(field: Field, text: str | None) -> str:
    if text is not None and re.match(AMBIGUOUS_NUMBER, text.strip()):
        return _ambiguous(field, text)
    if text is None or re.fullmatch(r"[-+]?[0-9]+\.?[0-9]*", text):
        return _is(field, text)
    return f"{field.name} {quoted(text)} is not a plain number"


def _not_a_count(field: Field, text: str | None) -> str:
    if text is None:
        return _is(field, text)
    if re.match(f"{AMBIGUOUS_NUMBER}|{POINTED_THOUSANDS}", text.strip()):
        return _ambiguous(field, text)
    return f"{field.name} {quoted(text)} is not a whole number from 0 to 1e15"


def _ambiguous(field: Field, text: str) -> str:
    return (
        f"{field.name} {quoted(text)} is ambiguous (thousands separator or decimal mark): "
        "write numbers with no thousands separator, and a point only before a fraction"
    )
