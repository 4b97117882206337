"""Conditions over events and over reports. They are three-valued, as in SQL."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from bbstream.spec.measures import Definition, Measure, Needs

# A whole number is always an int, so that a long ID stays exact.
Value = bool | int | float | str
Operator = Literal["==", "!=", "<", "<=", ">", ">="]

ALERT_STATES = ("ok", "pending", "firing", "no_data")

EQUALITIES = ("==", "!=")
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
    """`n`, `successes` or `failures`. It has a `Measure`'s attributes, so it can be reported."""

    name: Literal["n", "successes", "failures"]
    span: int | None = None  # the duration after `over`

    arguments: ClassVar[tuple[()]] = ()
    definition: ClassVar = Definition("the count in the span", bounds=(0, math.inf))


COUNTS: dict[str, Count] = {
    count.name: count for count in (Count("n"), Count("successes"), Count("failures"))
}


@dataclass(frozen=True)
class Reading:
    """A measure's value in a condition. If that has several numbers, `part` is the index of one."""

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
class FieldComparison:
    subject: Field
    operator: Operator
    other: Field


@dataclass(frozen=True)
class In:
    subject: Subject
    values: tuple[Value, ...]


@dataclass(frozen=True)
class Like:
    subject: Subject
    pattern: str


@dataclass(frozen=True)
class Matches:
    subject: Subject
    pattern: str  # a regular expression, which may match anywhere in the text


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


Predicate = Comparison | FieldComparison | In | Like | Matches | IsNull
Condition = Predicate | Not | And | Or


def signed_predicates(
    condition: Condition, is_negated: bool = False
) -> Iterator[tuple[Predicate, bool]]:
    """Yield each predicate, and whether it stands under an odd number of `not`s."""
    match condition:
        case Not(operand):
            yield from signed_predicates(operand, not is_negated)
        case And(parts) | Or(parts):
            for part in parts:
                yield from signed_predicates(part, is_negated)
        case _:
            yield condition, is_negated


def predicates(condition: Condition) -> Iterator[Predicate]:
    return (predicate for predicate, _ in signed_predicates(condition))


def subjects(condition: Condition) -> Iterator[Subject]:
    for predicate in predicates(condition):
        yield predicate.subject
        if isinstance(predicate, FieldComparison):
            yield predicate.other


def all_of(conditions: Sequence[Condition]) -> Condition | None:
    """Join conditions by `and`, or return None if there are none."""
    return And(tuple(conditions)) if len(conditions) > 1 else next(iter(conditions), None)


def operands(predicate: Predicate) -> tuple[Value, ...]:
    """The values or the pattern that are written on a predicate's right."""
    match predicate:
        case Comparison(_, _, value) | Like(_, value) | Matches(_, value):
            return (value,)
        case In(_, values):
            return values
    return ()


def quantities(condition: Condition) -> Iterator[Count | Measure]:
    """The counts and measures that a condition over reports reads."""
    for subject in subjects(condition):
        if isinstance(subject, Count | Reading):
            yield subject.measure if isinstance(subject, Reading) else subject


def longest_change(read: Iterable[Count | Measure]) -> int:
    """The longest span of a `change` measure, which needs each step's counts, or 0 if none."""
    return max((each.span or 0 for each in read if each.definition.needs is Needs.STEPS), default=0)
