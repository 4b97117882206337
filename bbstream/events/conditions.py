"""Conditions as Polars expressions. Null stands for unknown, as in SQL."""

import operator
import re
from collections.abc import Callable

import polars as pl

from bbstream.events.values import number, outcome
from bbstream.spec.conditions import (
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

Compare = Callable[[pl.Expr, object], pl.Expr]

_OPERATORS: dict[str, Compare] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_WILDCARDS = {"*": ".*", "?": "."}
_EXACT_IN_FLOAT = 2**53


def matches(condition: Condition, column: Callable[[Subject], pl.Expr]) -> pl.Expr:
    """`column` gives a String column for a field or an alert's state, else a numeric one."""
    match condition:
        case Not(operand):
            return ~matches(operand, column)
        case And(operands):
            return pl.all_horizontal(matches(operand, column) for operand in operands)
        case Or(operands):
            return pl.any_horizontal(matches(operand, column) for operand in operands)
        case IsNull(subject):
            return column(subject).is_null()
        case Like(subject, pattern):
            return column(subject).str.contains(_glob_regex(pattern))
        case In(Field() | AlertState() as subject, values):
            return _text_is_in(column(subject), values)
        case In(subject, values):
            return pl.any_horizontal(column(subject) == value for value in values)
        case Comparison(Field() | AlertState() as subject, symbol, value):
            return _compare_text(column(subject), _OPERATORS[symbol], value)
        case _:
            return _OPERATORS[condition.operator](column(condition.subject), condition.value)


def _compare_text(text: pl.Expr, compare: Compare, value: Value) -> pl.Expr:
    if isinstance(value, str):
        return compare(text, value)
    if isinstance(value, bool):
        return compare(outcome(text), value)
    if _fits_float(value):
        return compare(number(text), float(value))
    return _compare_long_integer(text, compare, int(value))


def _compare_long_integer(text: pl.Expr, compare: Compare, value: int) -> pl.Expr:
    """Floats settle it unless both sides round to the same one. Then the digits do."""
    rounded, width = float(str(value)), len(str(abs(value))) + 1
    digits = text.str.extract(r"^\s*[-+]?0*([0-9]+)(?:\.0*)?\s*$").str.zfill(width)
    wanted = pl.lit(str(abs(value)).zfill(width))
    exact = compare(digits, wanted) if value > 0 else compare(wanted, digits)
    is_close = (number(text) == rounded) & digits.is_not_null()
    return pl.when(is_close).then(exact).otherwise(compare(number(text), rounded))


def _text_is_in(text: pl.Expr, values: tuple[Value, ...]) -> pl.Expr:
    words = [value for value in values if isinstance(value, str)]
    numbers = [float(value) for value in values if _fits_float(value)]
    others = [value for value in values if not isinstance(value, str) and not _fits_float(value)]
    tests = [_compare_text(text, operator.eq, value) for value in others]
    if words:
        tests.append(text.is_in(words))
    if numbers:
        tests.append(number(text).is_in(numbers))
    return pl.any_horizontal(tests)


def _fits_float(value: Value) -> bool:
    return isinstance(value, float) or (type(value) is int and abs(value) < _EXACT_IN_FLOAT)


def _glob_regex(pattern: str) -> str:
    parts = (_WILDCARDS.get(part) or pl.escape_regex(part) for part in re.split(r"([*?])", pattern))
    return f"(?s)^{''.join(parts)}$"
