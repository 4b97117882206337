"""Reads one check of an `expect`, such as `mean = 0.75`: which value to test, and against what."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import cast

from lark import Token

from bbstream.lang import literals
from bbstream.lang.conditions import alert_name, check_alert_state, key_spellings
from bbstream.lang.diagnostics import Mistake, missing_line, quoted, suggest
from bbstream.lang.measures import format_measure, read_quantity
from bbstream.lang.syntax import Node, first_token, nesting_change
from bbstream.spec.conditions import COUNTS, Count, Operator
from bbstream.spec.measures import MEASURES, PARTS, Measure, Shape
from bbstream.spec.model import Spec
from bbstream.spec.spec_tests import GATE, Check, Expected, Near

ReportPath = tuple[str | int, ...]

_INDEX = r"\[(\d+)\]"
_INSIDE = {
    Shape.NUMBER: ("", "it is a single number"),
    Shape.INTERVAL: (r"\.(low|high)|\[([01])\]", "its parts are .low and .high"),
    Shape.ESTIMATE: (r"\.(median|low|high)", "its parts are .median, .low and .high"),
    Shape.CHANGE: (r"\.(p|at|before|after)", "its parts are .p, .at, .before and .after"),
    Shape.USUAL: (r"\.(mean|low|high|p)", "its parts are .mean, .low, .high and .p"),
    Shape.DISTRIBUTION: (_INDEX, "its parts are [0], [1] and so on"),
    Shape.REGION: (rf"{_INDEX}(?:\.(low|high)|\[([01])\])?", "its parts are like [0].low"),
    Shape.COMPONENTS: (rf"{_INDEX}(?:\.(weight|alpha|beta))?", "its parts are like [0].weight"),
}


def read_check(node: Node, spec: Spec, words: Sequence[Token]) -> Check:
    subject, sign, value = node.children
    path = _path(subject, spec)
    operator = cast(Operator, "==" if sign == "=" else str(sign))
    if operator not in ("==", "!=") and getattr(value, "type", None) != "NUMBER":
        raise Mistake(sign, f"`{sign}` compares numbers", "use `=` or `!=`")
    if path == GATE:
        _check_verdict(first_token(subject), value, spec)
    if path[:1] == ("alerts",) and isinstance(value, Token):
        check_alert_state(value)
    is_key = path[:1] == ("key",) and isinstance(value, Token) and value.type != "NULL"
    expected = literals.key_text(value) if is_key else _expected(value)
    start = first_token(subject)
    return Check(path, operator, expected, _text_from(start, words), start.line or 1)


def _check_verdict(gate: Token, value: Node | Token, spec: Spec) -> None:
    if not spec.requirements:
        raise missing_line(gate, "this spec has no gate", "require P(rate > 99%) > 0.95")
    if value not in ('"pass"', '"fail"'):
        token = value if isinstance(value, Token) else gate
        raise Mistake(token, "a gate either passes or fails", 'write "pass" or "fail"')


def _path(node: Node, spec: Spec) -> ReportPath:
    token, *arguments = node.children
    name = literals.name(token)
    if not arguments and (path := _whole_fields(spec).get(name)):
        return path
    if name.lower() == "gate" and not arguments:
        return GATE
    base = re.split(r"[.\[]", name)[0]
    if base == "alerts":
        return ("alerts", alert_name(spec, token, name.removeprefix("alerts.")))
    if base.lower() in COUNTS and base == name and not arguments:
        return (base.lower(),)
    field, measure = _reported(node, base, spec)
    return (field, *_inside(token, name.removeprefix(base), measure.definition.shape))


def _whole_fields(spec: Spec) -> dict[str, ReportPath]:
    """Map each name to its path in a report. A report's field hides a key field of that name."""
    bounds = ("start", "end") if spec.window else ()
    return {
        **{name: ("key", field.name) for name, field in key_spellings(spec).items()},
        **{f"window.{bound}": ("window", bound) for bound in bounds},
        **{name: (name,) for name in (*COUNTS, *(field.name for field in spec.report))},
    }


def _reported(node: Node, base: str, spec: Spec) -> tuple[str, Count | Measure]:
    token, *arguments = node.children
    for field in spec.report:
        if not arguments and field.name in (base, base.lower()):
            return field.name, field.measure
    if not arguments and base.lower() not in MEASURES:
        hint = suggest(literals.name(token), _whole_fields(spec))
        raise Mistake(token, f"reports have no field {quoted(token)}", hint, missing=[base])
    measure = read_quantity(node, spec, base)
    for field in spec.report:
        if field.measure == measure:
            return field.name, field.measure
    message = f"{quoted(format_measure(measure))} is not in the report"
    raise Mistake(token, message, "add it to `report`", missing=[base])


def _inside(token: Token, suffix: str, shape: Shape) -> ReportPath:
    """The path into a value for a suffix like `[0].low`. An interval is a list, so `.low` is 0."""
    pattern, hint = _INSIDE[shape]
    match = re.fullmatch(f"(?:{pattern})?", suffix.lower())
    if match is None:
        raise Mistake(token, f"this field has no part {quoted(suffix)}", hint)
    ends = () if shape in (Shape.ESTIMATE, Shape.USUAL) else PARTS[Shape.INTERVAL]
    return tuple(
        int(step) if step.isdecimal() else ends.index(step) if step in ends else step
        for step in filter(None, match.groups())
    )


def _expected(node: Node | Token) -> Expected:
    if not isinstance(node, Token):
        if node.data == "array":
            return [_expected(child) for child in node.children]
        members = (member.children for member in node.children)
        return {literals.string(name): _expected(value) for name, value in members}
    if node.type == "NULL":
        return None
    value = literals.value(node)
    return value if isinstance(value, str | bool) else Near(value, _rounding(node))


def _rounding(token: Token) -> float:
    """The tolerance of a number: half a unit in its last digit, or 0 for integers and fractions."""
    text = token.replace(" ", "")
    if "/" in text or (literals.number(token).denominator == 1 and not re.search("[.%]", text)):
        return 0.0
    last_digit = int(Decimal(text.rstrip("%")).as_tuple().exponent) - 2 * text.endswith("%")
    return float(Decimal(5).scaleb(last_digit - 1))


def _text_from(start: Token, words: Sequence[Token]) -> str:
    """The text of the check that begins at `start`, spaced as it was written."""
    text, depth, end = "", 0, start.start_pos
    for token in (word for word in words if (word.start_pos or 0) >= (start.start_pos or 0)):
        if depth == 0 and token.type in ("COMMA", "AND"):
            break
        depth += nesting_change(token)
        text += token if token.start_pos == end else f" {token}"
        end = token.end_pos
    return text
