"""Conditions as Polars expressions. Null stands for unknown, as in SQL."""

import operator
import re
from collections.abc import Callable
from typing import Any

import polars as pl

from bbstream.events.values import composed, number, outcome
from bbstream.spec.conditions import (
    OPERATORS,
    AlertState,
    And,
    Comparison,
    Condition,
    Field,
    In,
    IsNull,
    Like,
    Not,
    Or,
    Subject,
    Value,
)

ColumnOf = Callable[[Subject], pl.Expr]
Comparator = Callable[[Any, Any], pl.Expr]

_WILDCARDS = {"*": ".*", "?": "."}
_EXACT_IN_FLOAT = 2**53


def matches(condition: Condition, column: ColumnOf, as_number: ColumnOf | None = None) -> pl.Expr:
    """`column` gives a String column for a field or an alert's state, else a numeric one.

    A caller that has already read its fields as numbers gives those columns in `as_number`.
    """
    match condition:
        case Not(operand):
            return ~matches(operand, column, as_number)
        case And(operands):
            return pl.all_horizontal(matches(each, column, as_number) for each in operands)
        case Or(operands):
            return pl.any_horizontal(matches(each, column, as_number) for each in operands)
        case IsNull(subject):
            return column(subject).is_null()
        case Like(subject, pattern):
            return column(subject).str.contains(_glob_regex(composed(pattern)))
        case _ if isinstance(condition.subject, Field | AlertState):
            text = column(condition.subject)
            return _test_text(
                condition, text, as_number(condition.subject) if as_number else number(text)
            )
        case In(subject, values):
            return pl.any_horizontal(column(subject) == value for value in values)
        case _:
            compare: Comparator = OPERATORS[condition.operator]
            return compare(column(condition.subject), condition.value)


def _test_text(condition: Comparison | In, text: pl.Expr, numeric: pl.Expr) -> pl.Expr:
    if isinstance(condition, Comparison):
        return _compare_text(text, numeric, OPERATORS[condition.operator], condition.value)
    words = [composed(value) for value in condition.values if isinstance(value, str)]
    floats = [float(value) for value in condition.values if _fits_float(value)]
    others = [
        each for each in condition.values if not isinstance(each, str) and not _fits_float(each)
    ]
    tests = [_compare_text(text, numeric, operator.eq, value) for value in others]
    if words:
        tests.append(text.is_in(words))
    if floats:
        tests.append(numeric.is_in(floats))
    return pl.any_horizontal(tests)


def _compare_text(text: pl.Expr, numeric: pl.Expr, compare: Comparator, value: Value) -> pl.Expr:
    if isinstance(value, str):
        return compare(text, composed(value))
    if isinstance(value, bool):
        return compare(outcome(text), value)
    if _fits_float(value):
        return compare(numeric, float(value))
    # Floats settle it for a long integer too, unless both sides round to the same one.
    rounded, width = float(str(value)), len(str(abs(value))) + 1
    digits = text.str.extract(r"^\s*[-+]?0*([0-9]+)(?:\.0*)?\s*$").str.zfill(width)
    wanted = pl.lit(str(abs(value)).zfill(width))
    exact = compare(digits, wanted) if value > 0 else compare(wanted, digits)
    is_close = (numeric == rounded) & digits.is_not_null()
    return pl.when(is_close).then(exact).otherwise(compare(numeric, rounded))


def _fits_float(value: Value) -> bool:
    return isinstance(value, float) or (type(value) is int and abs(value) < _EXACT_IN_FLOAT)


def _glob_regex(pattern: str) -> str:
    parts = (_WILDCARDS.get(part) or pl.escape_regex(part) for part in re.split(r"([*?])", pattern))
    return f"(?s)^{''.join(parts)}$"
