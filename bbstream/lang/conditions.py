"""Reads conditions. In a condition on reports, each name must be something that a report has."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import cast

from lark import Token, Tree

from bbstream.lang import literals
from bbstream.lang.diagnostics import Mistake, not_a_key_field, one_of, quoted, suggest
from bbstream.lang.measures import over, read_quantity, split_span, suggest_measure
from bbstream.lang.printer import format_value
from bbstream.lang.syntax import Node, first_token, too_deep
from bbstream.lang.syntax_errors import NULL_HINT, OBJECTIVE_HINT
from bbstream.spec import limits
from bbstream.spec.conditions import (
    ALERT_STATES,
    COUNTS,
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
    Operator,
    Or,
    Reading,
    Subject,
    Value,
    predicates,
)
from bbstream.spec.measures import MEASURES, PARTS, Measure, Shape
from bbstream.spec.model import OUTCOME, Spec
from bbstream.spec.variables import VARIABLE
from bbstream.text import either

CONNECTIVES = ("condition", "conjunction", "negation")
Resolver = Callable[[Spec, Node], Subject]  # says what a name means, or refuses it


def read_condition(node: Node, resolve: Callable[[Node], Subject], depth: int = 0) -> Condition:
    if depth > 2 * limits.NESTING:  # each bracket can add two levels, an `or` and an `and`
        raise too_deep(first_token(node))
    if node.data == "builtin":
        hint = "it goes after an alert's `when`, alone or joined by `and` to tests of key fields"
        words = quoted(" ".join(node.children))
        raise Mistake(first_token(node), f"{words} can't stand here", hint)
    if node.data not in CONNECTIVES:
        return _predicate(node, resolve)
    operands = tuple(read_condition(child, resolve, depth + 1) for child in node.children)
    if node.data == "negation":
        return Not(operands[0])
    return And(operands) if node.data == "conjunction" else Or(operands)


def read_report_condition(node: Node, spec: Spec, resolve: Resolver) -> Condition:
    """Read a condition on keys or reports. An outcome that it names must be one of the spec's."""
    condition = read_condition(node, partial(resolve, spec))
    for own, test in zip(predicate_nodes(node), predicates(condition), strict=True):
        if test.subject == OUTCOME and isinstance(test, In):
            for token in own.children[-1].children:
                check_outcome_name(token, spec)
        elif test.subject == OUTCOME and isinstance(test, Comparison):
            check_outcome_name(own.children[-1], spec)
    return condition


def check_outcome_name(token: Token, spec: Spec) -> None:
    """Refuse a misspelt outcome. It would match no key, so an alert on it would never fire."""
    names, name = [each.name for each in spec.outcomes], literals.key_text(token)
    if names and name not in names and not VARIABLE.search(name):
        spelt = list(map(format_value, names))
        hint = suggest(token, spelt, f"it is {either(spelt)}")
        raise Mistake(token, f"there is no outcome {token}", hint, missing=[name])


def predicate_nodes(node: Node) -> Iterator[Node]:
    """The nodes of a condition's predicates, in the order in which `predicates` yields them."""
    if node.data in CONNECTIVES:
        for child in node.children:
            yield from predicate_nodes(child)
    else:
        yield node


def event_field(node: Node) -> Field:
    token, *rest = node.children
    if rest:
        hint = "this statement is about one event's fields; measures go in `report` and `alert`"
        raise Mistake(token, f"{quoted(token)} is written as a measure, not as a field", hint)
    return literals.field(token)


def key_field(spec: Spec, node: Node) -> Field:
    token, *rest = node.children
    keys, name = key_spellings(spec), literals.name(token)
    field = None if rest else keys.get(literals.field(token).name)
    if field is None:
        raise not_a_key_field(token, name, spec.key_names)
    return field


def alert_subject(spec: Spec, node: Node) -> Subject:
    """Resolve a name in an alert: as a report field, else as a measure, else as a key field.

    With the prefix `key.`, a name always means the key field.
    """
    (token, *rest), span = split_span(node)
    name, keys = literals.name(token), key_spellings(spec)
    reported = {} if rest else {field.name: field.measure for field in spec.report}
    base, _, part = (name, "", "") if name in reported else name.partition(".")
    if name.lower() in COUNTS and not rest and name not in reported:
        return _reading(token, read_quantity(node, spec, name), "")
    is_key = span is None and _reads_only_as_key(name, keys)
    if measure := reported.get(base) or reported.get(base.lower()):
        return _reading(token, over(measure, span, spec), part)
    if rest or (base.lower() in MEASURES and not is_key):
        return _reading(token, read_quantity(node, spec, base), part)
    if name in keys and span:
        raise Mistake(span, f"the key field {quoted(name)} has no span", "remove the `over`")
    if name in keys:
        return keys[name]
    hint = suggest_measure(base if part in ("low", "high") else name, [*COUNTS, *reported, *keys])
    missing = name.removeprefix("key.") if base == "key" else base
    raise Mistake(token, f"reports have no field {quoted(name)}", hint, missing=[missing])


def requirement_subject(spec: Spec, node: Node) -> Subject:
    token = node.children[0]
    name = literals.name(token)
    if not name.startswith("alerts.") or len(node.children) > 1:
        return alert_subject(spec, node)
    return AlertState(alert_name(spec, token, name.removeprefix("alerts.")))


def alert_name(spec: Spec, token: Token, name: str) -> str:
    names = [alert.name for alert in spec.alerts]
    if name not in names:
        hint = suggest(name, names) if names else "this spec has no alerts"
        raise Mistake(token, f"there is no alert {quoted(name)}", hint, missing=[name])
    return name


def check_alert_state(token: Token) -> None:
    if token.type != "STRING" or literals.string(token) not in ALERT_STATES:
        states = [f'"{state}"' for state in ALERT_STATES]
        hint = suggest(token, states, f"it is {either(states)}")
        raise Mistake(token, f"an alert is never {token}", hint)


def key_spellings(spec: Spec) -> dict[str, Field]:
    """Each key field under both of its names, NAME and `key.NAME`."""
    return {f"{prefix}{field.name}": field for prefix in ("", "key.") for field in spec.key_fields}


def _reads_only_as_key(name: str, keys: dict[str, Field]) -> bool:
    """Whether a name means a key field, even if it looks like a measure, as `p` or `map.id` do."""
    measure = MEASURES.get(name.lower())
    return name in keys and (name.lower() == "p" or measure is None or measure.yields_to_key)


def _reading(token: Token, measure: Count | Measure, part: str) -> Count | Reading:
    shape = measure.definition.shape
    parts = [name for name in PARTS.get(shape, ()) if name != "at"]  # `at` is a time, not a number
    base = literals.name(token).removesuffix(f".{part}")
    if part.lower() in parts and isinstance(measure, Measure):
        return Reading(measure, PARTS[shape].index(part.lower()))
    if parts:
        hint = f"use {one_of(f'{base}.{name}' for name in parts)}"
        raise Mistake(token, f"{quoted(token)} is not a single number", hint)
    if shape is not Shape.NUMBER:
        hint = "a condition takes a number, such as `mean` or `interval.low`"
        raise Mistake(token, f"{quoted(base)} is a list, not a number", hint)
    if part:
        raise Mistake(token, f"{quoted(base)} has no parts", f"write {quoted(base)} alone")
    return measure if isinstance(measure, Count) else Reading(measure)


def _predicate(node: Node, resolve: Callable[[Node], Subject]) -> Condition:
    subject = resolve(node.children[0])
    if node.data == "comparison":
        _, operator, right = node.children
        if isinstance(subject, Field) and right.type in ("WORD", "BACKTICKED", "METADATA"):
            return FieldComparison(subject, cast(Operator, str(operator)), _other(right, resolve))
        return _comparison(subject, operator, right)
    _, negated, *operand = node.children
    predicate: Condition
    if node.data == "membership":
        predicate = In(subject, tuple(_value(subject, token) for token in operand[0].children))
    elif node.data in ("like", "matches"):
        predicate = _pattern_test(node.data, subject, operand[0])
    else:
        predicate = IsNull(subject)
    return Not(predicate) if negated else predicate


def _comparison(subject: Subject, operator: Token, operand: Token) -> Comparison:
    value = _value(subject, operand)
    if operator not in EQUALITIES and (isinstance(value, bool) or type(subject) is AlertState):
        raise Mistake(operator, f"nothing is more or less than {operand}", "use `==` or `!=`")
    return Comparison(subject, cast(Operator, str(operator)), value)


def _other(token: Token, resolve: Callable[[Node], Subject]) -> Field:
    """Read the field on the right of a comparison."""
    if token.lower() == "null":
        raise Mistake(token, "nothing is more or less than null", NULL_HINT)
    if not isinstance(other := resolve(Tree("subject", [token])), Field):
        hint = "compare it with a number, a string or another key field"
        raise Mistake(token, f"a key field can't be compared with {quoted(token)}", hint)
    return other


def _pattern_test(keyword: str, subject: Subject, pattern: Token) -> Like | Matches:
    if not isinstance(subject, Field):
        raise Mistake(pattern, f"`{keyword}` works only on a field's text", "use a comparison")
    if keyword == "like":
        return Like(subject, literals.string(pattern))
    return Matches(subject, literals.regex(pattern))


def _value(subject: Subject, token: Token) -> Value:
    if isinstance(subject, Count | Reading) and token.type != "NUMBER":
        hint = "write a number with no quotes, such as 0.95 or 95%"
        hint = OBJECTIVE_HINT if token.lower() == "objective" else hint
        raise Mistake(token, f"a number can't be compared with {token}", hint)
    if isinstance(subject, AlertState):
        check_alert_state(token)
    return literals.value(token)
