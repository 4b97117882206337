"""Conditions over events and over reports. They are three-valued, as in SQL."""

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, ClassVar, Literal

from bbstream.spec.measures import Definition, Measure

# A whole number is always an int, so that a long ID stays exact.
Value = bool | int | float | str
Operator = Literal["==", "!=", "<", "<=", ">", ">="]

ALERT_STATES = ("ok", "pending", "firing", "no_data")

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@dataclass(frozen=True)
class Field:
    """A field of an event; in a condition over reports, one of the key's fields."""

    name: str
    is_metadata: bool = False  # $key, $time or $topic; the name includes the $


@dataclass(frozen=True)
class Count:
    """Over a span it can be reported, so it has a measure's attributes."""

    name: Literal["n", "successes", "failures"]
    span: int | None = None  # after `over`

    arguments: ClassVar[tuple[()]] = ()
    definition: ClassVar = Definition("the count in the span", bounds=(0, math.inf))


COUNTS: dict[str, Count] = {
    count.name: count for count in (Count("n"), Count("successes"), Count("failures"))
}


@dataclass(frozen=True)
class Reading:
    """A number from a measure, reported or not. `part` indexes a value that holds several."""

    measure: Measure
    part: int | None = None


@dataclass(frozen=True)
class AlertState:
    name: str


Subject = Field | Count | Reading | AlertState


@dataclass(frozen=True)
class Comparison:
    subject: Subject
    operator: Operator
    value: Value


@dataclass(frozen=True)
class In:
    subject: Subject
    values: tuple[Value, ...]


@dataclass(frozen=True)
class Like:
    subject: Subject
    pattern: str


@dataclass(frozen=True)
class IsNull:
    subject: Subject


@dataclass(frozen=True)
class Not:
    operand: "Condition"


@dataclass(frozen=True)
class And:
    operands: tuple["Condition", ...]


@dataclass(frozen=True)
class Or:
    operands: tuple["Condition", ...]


Predicate = Comparison | In | Like | IsNull
Condition = Predicate | Not | And | Or


def predicates(condition: Condition) -> Iterator[Predicate]:
    match condition:
        case Not(operand):
            yield from predicates(operand)
        case And(operands) | Or(operands):
            yield from chain.from_iterable(map(predicates, operands))
        case _:
            yield condition


def subjects(condition: Condition) -> Iterator[Subject]:
    return (predicate.subject for predicate in predicates(condition))


def quantities(condition: Condition) -> Iterator[Count | Measure]:
    """The counts and measures that a condition over reports reads."""
    for subject in subjects(condition):
        if isinstance(subject, Count | Reading):
            yield subject.measure if isinstance(subject, Reading) else subject
