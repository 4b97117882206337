"""What an event must satisfy to be counted, and what to say of one that doesn't."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from bbstream.events.values import AMBIGUOUS_NUMBER, number, quoted
from bbstream.spec.conditions import And, Comparison, Condition, Field, In, Not, Or, subjects
from bbstream.spec.model import Compare, Counts

MAX_COUNT = 10**15
# In a count, 1.000 is as likely a thousand as one.
_AMBIGUOUS_COUNT = r"^[1-9][0-9]{0,2}\.[0-9]{3}$"

Column = Callable[[Field], pl.Expr]


@dataclass(frozen=True)
class Check:
    passes: pl.Expr  # never null
    fields: Sequence[Field]
    explain: Callable[..., str]  # takes the text of each of the fields


def count(text: pl.Expr) -> pl.Expr:
    """A whole number from 0 to the limit, or null."""
    value = number(text)
    is_valid = value.is_between(0, MAX_COUNT) & (value == value.floor())
    return pl.when(is_valid & ~text.str.contains(_AMBIGUOUS_COUNT)).then(value).cast(pl.Int64)


def outcome_check(field: Field) -> Check:
    def explain(text: str | None) -> str:
        if text is None:
            return f"outcome is missing: {field.name} is null or absent"
        return f"outcome {quoted(text)} is not 0 or 1"

    return Check(pl.col("successes").is_not_null(), [field], explain)


def success_check(condition: Condition) -> Check:
    fields = list(dict.fromkeys(each for each in subjects(condition) if isinstance(each, Field)))
    numeric = set(_compared_with_numbers(condition))

    def explain(*texts: str | None) -> str:
        causes = [
            _not_a_number(field, text) if field in numeric else _is(field, text)
            for field, text in zip(fields, texts, strict=True)
        ]
        return f"success is unknown: {'; '.join(causes)}"

    return Check(pl.col("successes").is_not_null(), fields, explain)


def counts_checks(counts: Counts) -> Iterator[Check]:
    def explain(successes: str, trials: str) -> str:
        return f"more successes ({quoted(successes)}) than trials ({quoted(trials)})"

    for name, field in (("successes", counts.successes), ("failures", counts.trials)):
        yield Check(pl.col(name).is_not_null(), [field], partial(_not_a_count, field))
    is_possible = (pl.col("failures") >= 0).fill_null(False)
    yield Check(is_possible, [counts.successes, counts.trials], explain)


def arm_check(compare: Compare, column: Column) -> Check:
    def explain(text: str | None) -> str:
        if not text:
            return f"no arm: {compare.field.name} is missing"
        return f"arm {quoted(text)} is not one of those compared"

    arm = column(compare.field)
    passes = arm != "" if compare.arms is None else arm.is_in(compare.arms)
    return Check(passes.fill_null(False), [compare.field], explain)


def where_checks(where: Condition, column: Column) -> Iterator[Check]:
    """An amount that we can't read, such as 1,234 or $5, must not be filtered out unnoticed."""
    for field in dict.fromkeys(_compared_with_numbers(where)):
        undecided = pl.when(pl.col("wanted").is_null()).then(column(field))
        is_unread = undecided.str.contains("[0-9]") & number(undecided).is_null()
        yield Check(~is_unread.fill_null(False), [field], partial(_not_a_number, field))


def _compared_with_numbers(condition: Condition) -> Iterator[Field]:
    match condition:
        case Not(operand):
            yield from _compared_with_numbers(operand)
        case And(operands) | Or(operands):
            for operand in operands:
                yield from _compared_with_numbers(operand)
        case Comparison(Field() as field, _, value) if type(value) in (int, float):
            yield field
        case In(Field() as field, values) if all(type(each) in (int, float) for each in values):
            yield field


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
    if re.match(f"{AMBIGUOUS_NUMBER}|{_AMBIGUOUS_COUNT}", text.strip()):
        return _ambiguous(field, text)
    return f"{field.name} {quoted(text)} is not a whole number from 0 to 1e15"


def _ambiguous(field: Field, text: str) -> str:
    return (
        f"{field.name} {quoted(text)} is ambiguous (thousands separator or decimal mark): "
        "write numbers with no thousands separator, and a point only before a fraction"
    )
