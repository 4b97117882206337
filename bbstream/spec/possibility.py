"""Whether a condition can be true, and whether it can be false, before any event is seen.

Numbers and exact strings are tried at every value that could matter. Other tests may go either way.
So a verdict of "never true" or "never false" is always right, but some such conditions are missed.
"""

import math
from collections.abc import Mapping
from itertools import pairwise, product

from bbstream.spec.conditions import (
    OPERATORS,
    And,
    Comparison,
    Condition,
    Count,
    In,
    Not,
    Or,
    Predicate,
    Reading,
    Subject,
    Value,
    operands,
    predicates,
)

Bounds = tuple[float, float]
# A variable to try values for: a subject, and whether it is compared as a "number" or as "text".
# Any other test is a true-or-false variable of its own, identified by the test's repr.
_Unknown = tuple[Subject, str]

_MOST_STEPS = 20_000
_OTHER_TEXT = "\0"  # stands for any text that the condition doesn't name; no spec holds NUL


def bounds(subject: Subject) -> Bounds:
    if isinstance(subject, Reading):
        return subject.measure.definition.bounds
    return subject.definition.bounds if isinstance(subject, Count) else (-math.inf, math.inf)


def truth_values(condition: Condition, given: Mapping[Subject, Bounds] | None = None) -> set[bool]:
    """The truth values that a condition can take when nothing is null.

    `given` narrows the bounds of some subjects.
    """
    tests = list(predicates(condition))
    named: dict[_Unknown, set[Value]] = {}
    for test in tests:
        named.setdefault(_unknown(test), set()).update(_values(test))
    cases = [
        _cases(kind, values, (given or {}).get(subject) or bounds(subject))
        for (subject, kind), values in named.items()
    ]
    if math.prod(map(len, cases)) * sum(len(_values(t)) or 1 for t in tests) > _MOST_STEPS:
        return {False, True}
    found: set[bool] = set()
    for case in product(*cases):
        found.add(_is_true(condition, dict(zip(named, case, strict=True))))
        if len(found) == 2:
            break
    return found


def _values(test: Predicate) -> tuple[Value, ...]:
    return operands(test) if isinstance(test, Comparison | In) else ()


def _unknown(test: Predicate) -> _Unknown:
    values = _values(test)
    if values and all(not isinstance(value, str | bool) and abs(value) < 2**52 for value in values):
        return test.subject, "number"
    is_exact = not isinstance(test, Comparison) or test.operator in ("==", "!=")
    if values and is_exact and all(isinstance(v, str) and "${" not in v for v in values):
        return test.subject, "text"
    return test.subject, repr(test)


def _cases(kind: str, values: set[Value], within: Bounds) -> list[Value]:
    if kind != "number":
        return [*values, _OTHER_TEXT] if kind == "text" else [False, True]
    low, high = max(within[0], -(2.0**53)), min(within[1], 2.0**53)
    edges = sorted({low, high, *(v for v in map(float, values) if low < v < high)})
    return [*edges, *((left + right) / 2 for left, right in pairwise(edges))]


def _is_true(condition: Condition, case: Mapping[_Unknown, Value]) -> bool:
    match condition:
        case Not(operand):
            return not _is_true(operand, case)
        case And(parts):
            return all(_is_true(part, case) for part in parts)
        case Or(parts):
            return any(_is_true(part, case) for part in parts)
    value = case[_unknown(condition)]
    if isinstance(value, bool):
        return value
    if isinstance(condition, Comparison):
        return bool(OPERATORS[condition.operator](value, condition.value))
    return value in _values(condition)
