"""Builds a `Spec` from statements: first the settings, then reports, alerts, gates and tests."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from lark import Token, Tree

from bbstream.lang import literals
from bbstream.lang.alerts import read_alert, read_requirement
from bbstream.lang.combinations import bad_combinations
from bbstream.lang.conditions import key_field, read_report_condition
from bbstream.lang.diagnostics import Mistake, Mistakes, check_room, closest, missing_line, quoted
from bbstream.lang.measures import field_name, read_quantity
from bbstream.lang.outcomes import with_outcomes
from bbstream.lang.priors import read_prior
from bbstream.lang.settings import SETTINGS, read_alerts_to, read_objective
from bbstream.lang.spec_tests import read_tests
from bbstream.lang.syntax import Parsed, Statement, first_token, parse_words
from bbstream.lang.syntax_errors import EXAMPLES
from bbstream.lang.transforms import read_defaults, read_parses
from bbstream.spec import limits
from bbstream.spec.addresses import Address
from bbstream.spec.columns import RESERVED_NAMES
from bbstream.spec.conditions import COUNTS
from bbstream.spec.model import RISE, Alert, Default, Override, Reported, Requirement, Spec

T = TypeVar("T")

_REQUIRED = {"prior": "prior uniform", "report": "report mean, interval"}


def build(
    statements: Iterable[Statement], mistakes: Mistakes, optional: Collection[str] = ()
) -> tuple[list[Parsed], Spec]:
    """Build as much of the spec as can be built, leaving out the parts that have mistakes.

    The spec's name is empty unless it has a `name` statement.
    """
    parsed = list(_parse_each(statements, mistakes))
    spec = _settings(parsed, mistakes)
    spec = replace(spec, report=_report(_of_kind(parsed, "report"), spec, mistakes))
    spec = replace(spec, alerts=_alerts(_of_kind(parsed, "alert"), spec, mistakes))
    spec = replace(spec, requirements=_requirements(_of_kind(parsed, "require"), spec, mistakes))
    for kind, example in _REQUIRED.items():
        if not (kind in optional or _of_kind(parsed, kind)):
            start = Token("BREAK", "", line=1, column=1)
            mistakes.add(missing_line(start, f"this spec has no `{kind}`", example))
    return parsed, replace(spec, tests=read_tests(parsed, spec, mistakes))


def _parse_each(statements: Iterable[Statement], mistakes: Mistakes) -> Iterator[Parsed]:
    for words in filter(None, (statement.words for statement in statements)):
        tree = None
        with mistakes.caught(defines=_meant(words)):
            tree = parse_words(words)
        yield Parsed(words, tree or Tree("broken", []))


def _meant(words: Sequence[Token]) -> Iterator[str]:
    """The names that a statement with a syntax error may define, and its likely keyword."""
    yield from words
    yield closest(words[0], EXAMPLES) or ""


def _of_kind(parsed: Sequence[Parsed], kind: str) -> list[Parsed]:
    return [statement for statement in parsed if statement.kind == kind]


def _settings(parsed: Sequence[Parsed], mistakes: Mistakes) -> Spec:
    """Read the settings. Priors come last, because a prior may refer to the objectives."""
    places: dict[str, Token] = {}  # the keyword of each kind of statement, for messages to point at
    spec = Spec(**_read_once(parsed, SETTINGS, places, mistakes))
    spec = replace(
        spec,
        parses=read_parses(_of_kind(parsed, "parse"), mistakes),
        defaults=read_defaults(_of_kind(parsed, "default"), mistakes),
        within=_within(_of_kind(parsed, "success"), places, mistakes),
    )
    spec = with_outcomes(parsed, spec, places, mistakes)
    spec = _with_alerts_to(_of_kind(parsed, "alerts_to"), spec, places, mistakes)
    objectives = _overrides(_of_kind(parsed, "objectives_for"), read_objective, spec, mistakes)
    spec = replace(spec, objectives_for=objectives)
    read = partial(read_prior, spec=spec)
    spec = replace(
        spec,
        **_read_once(parsed, {"prior": read}, places, mistakes),
        priors_for=_overrides(_of_kind(parsed, "priors_for"), read, spec, mistakes),
    )
    for mistake in bad_combinations(spec, places):
        mistakes.add(mistake)
    for statement in _of_kind(parsed, "objectives_for")[:1] if "objective" not in places else ():
        message = "the other keys have no objective"
        mistakes.add(missing_line(statement.words[0], message, "objective 99.9%"))
    if spec.source and spec.source.kind == "prometheus":
        # Weight each event by its counter's rise. Events from tests or files have none, so use 1.
        return replace(spec, weight=RISE, defaults=(*spec.defaults, Default(RISE, "1")))
    return spec


def _within(
    statements: Sequence[Parsed], places: dict[str, Token], mistakes: Mistakes
) -> int | None:
    if statements and (token := statements[0].tree.children[1]):
        places["within"] = statements[0].words[-2]
        with mistakes.caught():
            return literals.duration(token)
    return None


def _with_alerts_to(
    statements: Sequence[Parsed], spec: Spec, places: dict[str, Token], mistakes: Mistakes
) -> Spec:
    addresses: list[Address] = []
    for statement in statements:
        with mistakes.caught(defines=statement.words):
            keyword = places["alerts_to"] = statement.words[0]
            check_room(keyword, len(addresses), limits.ALERT_ADDRESSES, "of `alerts to`")
            if (address := read_alerts_to(*statement.tree.children)) in addresses:
                raise Mistake(keyword, "alerts go there already", "remove this line")
            addresses.append(address)
    return replace(spec, alerts_to=next(iter(addresses), None), more_alerts_to=(*addresses[1:],))


def _read_once(
    parsed: Sequence[Parsed],
    readers: Mapping[str, Callable[..., Any]],
    places: dict[str, Token],
    mistakes: Mistakes,
) -> dict[str, Any]:
    values = {}
    for statement in (statement for statement in parsed if statement.kind in readers):
        with mistakes.caught(defines=statement.words):
            keyword = statement.words[0]
            first = places.setdefault(statement.kind, keyword)
            if first is not keyword:
                hint = f"the first is on line {first.line}; merge them or remove one"
                raise Mistake(keyword, f"a spec has only one {quoted(keyword.lower())}", hint)
            values[statement.kind] = readers[statement.kind](*statement.tree.children)
    return values


def _overrides(
    statements: Sequence[Parsed], read: Callable[[Any], T], spec: Spec, mistakes: Mistakes
) -> tuple[Override[T], ...]:
    overrides: list[Override[T]] = []
    for statement in statements:
        keyword, (value, node) = statement.words[0], statement.tree.children
        with mistakes.caught():
            check_room(keyword, len(overrides), limits.OVERRIDES, f"of `{keyword.lower()} … for`")
            overrides.append(Override(read(value), read_report_condition(node, spec, key_field)))
    return tuple(overrides)


def _report(statements: Sequence[Parsed], spec: Spec, mistakes: Mistakes) -> tuple[Reported, ...]:
    fields: dict[str, Reported] = {}
    for node in (node for statement in statements for node in statement.tree.children):
        subject, alias = node.children
        token = alias or first_token(subject)
        with mistakes.caught(defines=[token]):
            measure = read_quantity(subject, spec)
            if measure in COUNTS.values():
                message = f"`{measure.name}` is not a measure"
                raise Mistake(first_token(subject), message, "every report has it already")
            name = literals.name(alias) if alias else field_name(measure)
            if name in RESERVED_NAMES:
                hint = "choose another name after `as`"
                raise Mistake(token, f"reports have a field {quoted(name)} of their own", hint)
            if name in fields:
                hint = f"give one another name with `as`, such as: as {name}_2"
                raise Mistake(token, f"two fields of the report are named {quoted(name)}", hint)
            check_room(token, len(fields), limits.MEASURES, "measures")
            fields[name] = Reported(name, measure)
    return tuple(fields.values())


def _alerts(statements: Sequence[Parsed], spec: Spec, mistakes: Mistakes) -> tuple[Alert, ...]:
    alerts: dict[str, Alert] = {}
    for statement in statements:
        token = statement.tree.children[0]
        with mistakes.caught(defines=[token]):
            name = literals.name(token)
            if name in alerts:
                raise Mistake(token, f"two alerts are named {quoted(name)}", "rename one")
            check_room(token, len(alerts), limits.ALERTS, "alerts")
            alerts[name] = read_alert(statement.tree, spec)
    return tuple(alerts.values())


def _requirements(
    statements: Sequence[Parsed], spec: Spec, mistakes: Mistakes
) -> tuple[Requirement, ...]:
    found: list[Requirement] = []
    for statement in statements:
        with mistakes.caught(defines=statement.words[:1]):
            check_room(statement.words[0], len(found), limits.REQUIREMENTS, "of `require`")
            found.append(read_requirement(statement.tree, spec))
    return tuple(found)
