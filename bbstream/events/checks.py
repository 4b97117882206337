"""What an event must satisfy to be counted, and what to say of one that doesn't."""

import re
from collections.abc import Callable, Sequence
from copy import copy
from functools import cache, partial

import numpy as np
import polars as pl

from bbstream.events.coercion import TimeReader, ValueKind
from bbstream.events.conditions import CompiledCondition, Readings
from bbstream.events.records import Mask, Records
from bbstream.events.values import (
    AMBIGUOUS_NUMBER,
    NULL_WORDS,
    POINTED_THOUSANDS,
    numbers,
    outcomes,
    quoted,
)
from bbstream.spec.conditions import Condition, Field, FieldComparison, Subject, subjects
from bbstream.spec.durations import DURATION
from bbstream.spec.model import Compare, Counts

MAX_COUNT = 10**15

_ARMS_SHOWN = 8


class CheckedRecords:
    """Records on their way through the checks. The first check that a record fails rejects it."""

    def __init__(self, records: Records, text: dict[Field, pl.Series]) -> None:
        self.rows = records.frame["row"]
        self.text = text
        self.nested: dict[Field, pl.Series] = {}  # for each field, the rows with an object or list
        self.times: dict[Subject, pl.Series] = {}  # the field of the `time` statement, parsed
        self.readings: Readings = {}  # the fields that conditions have parsed so far
        self.has_decimal_commas = records.has_decimal_commas
        self.is_pending = np.ones(len(self.rows), bool)
        self.rejected: dict[int, str] = {}
        self.harmless = set(records.harmless)

    def fork(self, is_pending: Mask) -> "CheckedRecords":
        """A copy for one named outcome, so that what it rejects is not rejected for the others."""
        fork = copy(self)
        fork.is_pending, fork.rejected = is_pending.copy(), {}
        return fork

    def reject(self, is_bad: pl.Series, explain: Callable[..., str], *fields: Field) -> None:
        """Reject the bad records that are still pending. `explain` gets the text of each field."""
        if not is_bad.any():
            return
        bad = np.flatnonzero(is_bad.fill_null(False).to_numpy() & self.is_pending)
        self.is_pending[bad] = False
        texts = [self.text[field].gather(bad).to_list() for field in fields]
        reasons = map(cache(explain), *texts)
        self.rejected.update(zip(self.rows.gather(bad).to_list(), reasons, strict=True))

    def leave_out(self, is_unwanted: pl.Series | None) -> Mask:
        """Filter out the unwanted records that are still pending, and return a mask of them."""
        if is_unwanted is None:
            return np.zeros(len(self.rows), bool)
        is_filtered: Mask = is_unwanted.to_numpy() & self.is_pending
        self.is_pending &= ~is_filtered
        return is_filtered

    def require(self, values: pl.Series, explain: Callable[..., str], *fields: Field) -> pl.Series:
        """Reject the records that have no value."""
        if values.has_nulls():
            self.reject(values.is_null(), explain, *fields)
        return values


class EventCondition:
    """A condition over events. A value that it needs but can't read rejects the record."""

    def __init__(self, condition: Condition, time_format: TimeReader | None = None) -> None:
        self.fields = [f for f in dict.fromkeys(subjects(condition)) if isinstance(f, Field)]
        self._compiled = CompiledCondition(condition)
        self._time_format = time_format

    def successes(self, batch: CheckedRecords) -> pl.Series:
        """Evaluate `success`, and reject records where a missing or bad value makes it unknown."""
        prefix = "success is unknown: "
        truth = self.truth(batch, prefix)

        def explain(*texts: str | None) -> str:
            return prefix + "; ".join(map(_is, self.fields, texts))

        return batch.require(truth, explain, *self.fields)

    def unit_successes(self, batch: CheckedRecords) -> pl.Series:
        """Evaluate `success` under `trial`, where a missing or NA outcome just means no success."""
        return self.truth(batch, absent=NULL_WORDS).fill_null(False)

    def truth(
        self, batch: CheckedRecords, prefix: str = "", absent: Sequence[str] = ("",)
    ) -> pl.Series:
        """Evaluate the condition, with null for unknown.

        A record is also rejected if the result is unknown because a value can't be parsed, unless
        that value is one of the `absent` words. `prefix` starts the reason for the reject.
        """
        given: dict[Subject, pl.Series] = dict(batch.text.items())
        columns = self._compiled.read(given, batch.times, self._time_format, batch.readings)
        compared: list[tuple[str, tuple[Field, ...], Callable[..., str]]] = [
            (name, (field,), partial(_unreadable, prefix, field, kind))
            for (field, kind), name in self._compiled.columns.items()
            if kind and isinstance(field, Field)
        ]
        for pair, name in self._compiled.pairs.items():
            compared.append((name, (pair.subject, pair.other), partial(_unlike, prefix, pair)))
        for name, fields, _ in compared:
            for field in batch.nested.keys() & fields:
                columns[name] = columns[name].set(batch.nested[field], None)
        truth = self._compiled.evaluate(columns)
        for name, fields, explain in compared if truth.has_nulls() else ():
            is_unread = truth.is_null() & columns[name].is_null()
            for field in fields:
                if field in batch.nested:
                    is_nested = is_unread & batch.nested[field]
                    batch.reject(is_nested, partial(_nested, prefix, field), field)
                is_unread &= ~batch.text[field].str.strip_chars().is_in(absent)
            batch.reject(is_unread, explain, *fields)
        return truth


def stated_successes(field: Field, batch: CheckedRecords) -> pl.Series:
    """Read an outcome field under `trial`, where a blank is not rejected but means no success."""
    text = batch.text[field]
    batch.text[field] = text.set((text == "").fill_null(True), "0")
    found, batch.text[field] = read_outcomes(field, batch), text
    return found.fill_null(False)


def read_outcomes(field: Field, batch: CheckedRecords) -> pl.Series:
    def explain(text: str | None) -> str:
        if text is None:
            return f"outcome is missing: {field.name} is null or absent"
        return f"outcome {quoted(text)} is not 0 or 1"

    return batch.require(outcomes(batch.text[field]), explain, field)


def read_counts(counts: Counts, batch: CheckedRecords) -> tuple[pl.Series, pl.Series]:
    """Read the successes and the failures of each row under `counts`."""

    def explain(part: str, trials: str) -> str:
        what = "failures" if counts.is_failures else "successes"
        return f"more {what} ({quoted(part)}) than trials ({quoted(trials)})"

    # Don't suggest `default ... = 0` for cumulative counters: a gap would look like a restart.
    read = partial(read_count, batch=batch, offers_default=counts.series is None)
    part, trials = read(counts.part), read(counts.trials)
    batch.reject(part > trials, explain, counts.part, counts.trials)
    return (trials - part, part) if counts.is_failures else (part, trials - part)


def read_unit(field: Field, batch: CheckedRecords) -> pl.Series:
    units = batch.text[field]
    # One search of the joined text is quick, and lets most batches skip the row-by-row checks.
    joined = units.str.join("\n").item() + "\n"
    if units.has_nulls() or (units < "!").any() or not joined.isascii():
        is_missing = (units.str.strip_chars() == "").fill_null(True)
        batch.reject(is_missing, lambda _: f"no unit: {field.name} is missing", field)
    if "+" in joined:
        is_rounded = units.str.contains(r"^[0-9][.,][0-9]+E\+[0-9]+$")
        batch.reject(is_rounded, partial(_rounded, field), field)
    return _whole_ids(units) if "." in joined and ".0\n" in joined else units


def read_group(field: Field, batch: CheckedRecords) -> pl.Series:
    """Read a stratum or a cluster. A blank value becomes null, and its event still counts."""
    text = batch.text[field]
    return _whole_ids(text.set((text.str.strip_chars() == "").fill_null(False), None))


def _whole_ids(ids: pl.Series) -> pl.Series:
    """Strip a final .0, as pandas writes the ID 101 as 101.0 if its column has missing values."""
    return ids.str.replace(r"^(-?[0-9]+)\.0$", "${1}")


def check_arms(compare: Compare, batch: CheckedRecords, needs_one: pl.Series | None) -> None:
    def explain(text: str | None) -> str:
        if not text:
            return f"no arm: {compare.field.name} is missing"
        listed = compare.arms or ()
        shown = ", ".join(map(quoted, listed[:_ARMS_SHOWN]))
        rest = f" and {len(listed) - _ARMS_SHOWN} more" if len(listed) > _ARMS_SHOWN else ""
        return f"arm {quoted(text)} is not one of those compared: {shown}{rest}"

    arms = batch.text[compare.field]
    is_stray = (arms == "" if compare.arms is None else ~arms.is_in(compare.arms)).fill_null(True)
    if needs_one is not None:
        is_stray &= needs_one
    batch.reject(is_stray, explain, compare.field)
    if compare.arms and batch.rejected:
        batch.harmless.update(batch.rows.filter(is_stray & (arms != "")))


def counts_in(text: pl.Series, has_decimal_commas: bool) -> pl.Series:
    """Read whole numbers, or null. 4,310 is read as 4310, unless `has_decimal_commas`."""
    counts = text.cast(pl.Int64, strict=False)
    if not counts.has_nulls():
        return counts
    if not has_decimal_commas:
        text = text.str.replace(r"^\s*([1-9][0-9]{0,2}),([0-9]{3})\s*$", "${1}${2}")
    values = numbers(text)
    counts = values.cast(pl.Int64, strict=False)
    # 1.000 could be a thousand or one, so it is not read.
    is_unreadable = (counts != values) | text.str.contains(POINTED_THOUSANDS)
    return counts.set(is_unreadable.fill_null(False), None)


def read_count(field: Field, batch: CheckedRecords, offers_default: bool = True) -> pl.Series:
    explain = partial(_not_a_count, field, offers_default)
    counts = batch.require(counts_in(batch.text[field], batch.has_decimal_commas), explain, field)
    batch.reject((counts < 0) | (counts > MAX_COUNT), explain, field)
    return counts


def _nested(prefix: str, field: Field, text: str) -> str:
    kind, cure = ("an object", f"name one of its members, as in {field.name}.NAME")
    if text.startswith("["):
        kind, cure = "a list", f"use `each`, {field.name}[0], or `like`, which matches its text"
    return f"{prefix}{field.name} is {kind}, {quoted(text)}, and can't be compared: {cure}"


def _unreadable(prefix: str, field: Field, kind: ValueKind, text: str) -> str:
    start = f"{prefix}{field.name} {quoted(text)}"
    if kind in ("number", "flag") and re.match(AMBIGUOUS_NUMBER, text.strip()):
        return prefix + _ambiguous(field, text)
    if kind in ("number", "flag"):
        problem = f"{start} is not a plain number"
    elif kind == "outcome":
        problem = f"{start} is neither true nor false"
    else:
        problem = f"{start} is compared with a {kind}, but is not plainly one"
    if not re.search(r"\d", text):
        tests = f"`{field.name} != {quoted(text)} and` or `{field.name} == {quoted(text)} or`"
        return f"{problem}: to allow for it, put {tests} before the test"
    if kind == "time":
        return f'{problem}: read it with `time {field.name} format "…"`'
    if kind == "duration":
        return f"{problem}: if it has no unit, compare it with a number"
    if re.match(DURATION, text):
        return f'{problem}: if it is a duration, compare it with one, such as "500ms"'
    return problem


def _rounded(field: Field, text: str) -> str:
    return f"no unit: a spreadsheet has rounded {field.name} to {quoted(text)}; save it as text"


def _unlike(prefix: str, pair: FieldComparison, left: str, right: str) -> str:
    return (
        f"{prefix}{pair.subject.name} {quoted(left)} and {pair.other.name} {quoted(right)} "
        "can't be compared: they are not both numbers, times or durations"
    )


def _is(field: Field, text: str | None) -> str:
    return f"{field.name} is {'missing' if text is None else quoted(text)}"


def _not_a_count(field: Field, offers_default: bool, text: str | None) -> str:
    if text is None or not text.strip():
        cure = f": if a blank means zero, add `default {field.name} = 0`"
        return f"{field.name} is missing{cure * offers_default}"
    if re.match(f"{AMBIGUOUS_NUMBER}|{POINTED_THOUSANDS}", text.strip()):
        return _ambiguous(field, text)
    return f"{field.name} {quoted(text)} is not a whole number from 0 to 1e15"


def _ambiguous(field: Field, text: str) -> str:
    return (
        f"{field.name} {quoted(text)} is ambiguous (thousands separator or decimal mark): "
        "write numbers with no thousands separator, and a point only before a fraction"
    )
