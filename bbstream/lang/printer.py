"""Prints a condition as text that parses back to the same condition."""

import json
import re
from collections.abc import Iterable, Sequence

from bbstream.lang.measures import format_measure
from bbstream.lang.syntax_errors import RESERVED
from bbstream.spec.conditions import (
    EQUALITIES,
    AlertState,
    And,
    Comparison,
    Condition,
    Count,
    Field,
    FieldComparison,
    In,
    IsNull,
    Like,
    Matches,
    Not,
    Or,
    Predicate,
    Reading,
    Subject,
)
from bbstream.spec.durations import format_duration
from bbstream.spec.measures import PARTS
from bbstream.spec.model import Alert, Reported


def format_condition(condition: Condition, report: Sequence[Reported] = ()) -> str:
    """Print a condition. A measure that is in `report` goes by the name that it has there."""

    def nested(operand: Condition) -> str:
        text = format_condition(operand, report)
        return f"({text})" if isinstance(operand, And | Or) else text

    match condition:
        case And(operands):
            return " and ".join(map(nested, operands))
        case Or(operands):
            return " or ".join(map(nested, operands))
        case Not(In() | Like() | Matches() | IsNull() as predicate):
            return _predicate(predicate, report, "not ")
        case Not(operand):
            return f"not {nested(operand)}"
    return _predicate(condition, report, "")


def format_when(alert: Alert, report: Sequence[Reported] = ()) -> str:
    """Print what follows an alert's `when`."""
    condition = alert.condition
    text = format_condition(condition, report) if condition else None
    is_bracketed = alert.builtin and isinstance(condition, Or)
    span = f" over {format_duration(alert.usual_over)}" if alert.usual_over else ""
    builtin = alert.builtin and alert.builtin + span
    return " and ".join(filter(None, (builtin, f"({text})" if is_bracketed else text)))


def format_field(field: Field) -> str:
    return field.name if field.is_metadata else _name(field.name)


def format_value(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def format_values(values: Iterable[object]) -> str:
    return ", ".join(map(format_value, values))


def _predicate(predicate: Predicate, report: Sequence[Reported], negation: str) -> str:
    subject = format_subject(predicate.subject, report)
    match predicate:
        case Comparison(_, operator, value):
            return f"{subject} {operator} {format_value(value)}"
        case FieldComparison(_, operator, other):
            needs_ticks = operator in EQUALITIES or other.name.lower() in ("true", "false", "null")
            is_ticked = needs_ticks and not other.is_metadata
            return f"{subject} {operator} {f'`{other.name}`' if is_ticked else format_field(other)}"
        case Matches(_, pattern):
            return f"{subject} {negation}matches {format_value(pattern)}"
        case In(_, values):
            return f"{subject} {negation}in ({format_values(values)})"
        case Like(_, pattern):
            return f"{subject} {negation}like {format_value(pattern)}"
    return f"{subject} is {negation}null"


def format_subject(subject: Subject, report: Sequence[Reported]) -> str:
    match subject:
        case Field():
            return format_field(subject)
        case Count():
            return format_measure(subject)
        case AlertState(name):
            return _name(f"alerts.{name}")
    return _reading(subject, report)


def _reading(reading: Reading, report: Sequence[Reported]) -> str:
    measure = reading.measure
    part = "" if reading.part is None else f".{PARTS[measure.definition.shape][reading.part]}"
    for field in report:
        if field.measure == measure:
            return _name(field.name + part)
    return format_measure(measure).replace(measure.name, measure.name + part, 1)


def _name(name: str) -> str:
    is_plain = re.fullmatch(r"[^\W\d](\.?\w)*", name) and name.upper() not in RESERVED
    return name if is_plain else f"`{name}`"
