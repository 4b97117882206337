"""Evaluates conditions on columns. Null stands for unknown, as in SQL."""

import math
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import polars as pl

from bbstream.errors import UsageError
from bbstream.events.coercion import READERS, TimeReader, ValueKind, compare_fields, interpret
from bbstream.events.values import composed, quoted
from bbstream.patterns import BadPattern, check_pattern
from bbstream.spec.conditions import (
    OPERATORS,
    AlertState,
    And,
    Comparison,
    Condition,
    Field,
    FieldComparison,
    In,
    IsNull,
    Like,
    Matches,
    Not,
    Or,
    Subject,
    Value,
)
from bbstream.spec.model import BUCKET

Comparator = Callable[[Any, Any], pl.Expr]
Readings = dict[tuple[Subject, ValueKind | None], pl.Series]

_WILDCARDS = {"*": ".*", "?": "."}
_EXACT_IN_FLOAT = 2**53


class CompiledCondition:
    """A condition as a Polars expression.

    The expression takes fields and alerts' states as text, and every other subject as numbers.
    """

    def __init__(self, condition: Condition) -> None:
        # The name of each column that the expression needs, keyed by the subject and the type that
        # it is parsed as, such as "number". None means that the subject is used unparsed.
        self.columns: dict[tuple[Subject, ValueKind | None], str] = {}
        # For each comparison of two fields, the name of the column that holds its result.
        self.pairs: dict[FieldComparison, str] = {}
        self._truth = self._compile(condition)

    def read(
        self,
        given: Mapping[Subject, pl.Series],
        times: Mapping[Subject, pl.Series] | None = None,
        time_format: TimeReader | None = None,
        readings: Readings | None = None,
    ) -> dict[str, pl.Series]:
        """Make the columns that `evaluate` takes.

        `times` has the field of the `time` statement, already parsed. `time_format` reads that
        statement's format, which two fields that are compared are likely to share. Conditions that
        are `given` the same columns may share `readings`, so that each is parsed only once.
        """
        known = {} if readings is None else readings

        def column(subject: Subject, kind: ValueKind | None) -> pl.Series:
            if kind == "time" and times and subject in times:
                return times[subject]
            if kind not in READERS:
                return given[subject]
            if (subject, kind) not in known:
                known[subject, kind] = READERS[kind](given[subject])
                if subject == BUCKET and kind in ("number", "flag"):  # the last bucket has no bound
                    is_last = (given[subject] == "+Inf").fill_null(False)
                    known[subject, kind] = known[subject, kind].set(is_last, math.inf)
            return known[subject, kind]

        def read_times(text: pl.Series) -> pl.Series:
            standard = READERS["time"](text)
            return time_format(text).fill_null(standard) if time_format else standard

        columns = {name: column(*wanted) for wanted, name in self.columns.items()}
        for pair, name in self.pairs.items():
            left, right = given[pair.subject], given[pair.other]
            columns[name] = compare_fields(pair.operator, left, right, read_times)
        return columns

    def evaluate(self, columns: Mapping[str, pl.Series]) -> pl.Series:
        return pl.DataFrame(columns).select(self._truth).to_series()

    def _column(self, subject: Subject, kind: ValueKind | None = None) -> pl.Expr:
        return pl.col(self.columns.setdefault((subject, kind), str(len(self.columns))))

    def _compile(self, condition: Condition) -> pl.Expr:
        match condition:
            case Not(operand):
                return ~self._compile(operand)
            case And(operands):
                return pl.all_horizontal(map(self._compile, operands))
            case Or(operands):
                return pl.any_horizontal(map(self._compile, operands))
            case IsNull(subject):
                return self._column(subject).is_null()
            case Like(subject, pattern):
                return self._column(subject).str.contains(glob_regex(pattern))
            case Matches(subject, pattern):
                return self._column(subject).str.contains(_checked(composed(pattern)))
            case FieldComparison():
                return pl.col(self.pairs.setdefault(condition, f"pair_{len(self.pairs)}"))
            case In(subject, values):
                return self._is_in(subject, values)
            case Comparison(subject, symbol, value):
                return self._compare(subject, symbol, value)

    def _is_in(self, subject: Subject, values: tuple[Value, ...]) -> pl.Expr:
        listed: dict[ValueKind, list[Value]] = {}
        tests = []
        for value in values:
            kind, read = interpret(value, "==")
            if isinstance(subject, Field) and (kind == "text" or _fits_float(value)):
                listed.setdefault(kind, []).append(read if kind == "text" else float(read))
            else:
                tests.append(self._compare(subject, "==", value))
        if "flag" in listed:
            listed["flag"] += listed.pop("number", [])
        tests += (self._column(subject, kind).is_in(each) for kind, each in listed.items())
        return pl.any_horizontal(tests)

    def _compare(self, subject: Subject, symbol: str, value: Value) -> pl.Expr:
        compare: Comparator = OPERATORS[symbol]
        if not isinstance(subject, Field | AlertState):
            return compare(self._column(subject), value)
        kind, value = interpret(value, symbol)
        column = self._column(subject, kind)
        if kind not in ("number", "flag"):
            return compare(column, value)
        if _fits_float(value):
            return compare(column, float(value))
        return _compare_long(self._column(subject), column, compare, int(value))


def holds(condition: Condition, given: Mapping[Subject, pl.Series]) -> pl.Series:
    """Whether the condition is true in each row. Unknown counts as false."""
    if isinstance(condition, Comparison) and given[condition.subject].dtype == pl.Float64:
        # Most alerts compare one measure, and doing so directly is ten times as quick as a query.
        truth: pl.Series = OPERATORS[condition.operator](given[condition.subject], condition.value)
    else:
        compiled = _compiled(condition, repr(condition))
        truth = compiled.evaluate(compiled.read(given))
    return truth.fill_null(False) if truth.has_nulls() else truth


@lru_cache(maxsize=1024)
def _compiled(condition: Condition, _text: str) -> CompiledCondition:
    """Cache by `_text` (the repr) too, or `== 1` and `== true` would clash, as 1 == True."""
    return CompiledCondition(condition)


def glob_regex(pattern: str) -> str:
    pieces = re.split(r"([*?])", composed(pattern))
    return f"(?s)^{''.join(_WILDCARDS.get(each) or pl.escape_regex(each) for each in pieces)}$"


def _checked(pattern: str) -> str:
    """Check a pattern now, since one that holds a variable couldn't be checked with the spec."""
    try:
        check_pattern(pattern)
    except BadPattern as error:
        raise UsageError(f"The pattern {quoted(pattern)} {error}; {error.hint}.") from None
    return pattern


def _compare_long(text: pl.Expr, numeric: pl.Expr, compare: Comparator, value: int) -> pl.Expr:
    """Compare with an integer that is too long for a float: by digits, if the floats are equal."""
    rounded, width = float(str(value)), len(str(abs(value))) + 1
    digits = text.str.extract(r"^\s*[-+]?0*([0-9]+)(?:\.0*)?\s*$").str.zfill(width)
    wanted = pl.lit(str(abs(value)).zfill(width))
    exact = compare(digits, wanted) if value > 0 else compare(wanted, digits)
    is_close = (numeric == rounded) & digits.is_not_null()
    return pl.when(is_close).then(exact).otherwise(compare(numeric, rounded))


def _fits_float(value: Value) -> bool:
    return isinstance(value, float) or (type(value) is int and abs(value) < _EXACT_IN_FLOAT)
