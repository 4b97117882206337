"""Builds a `Spec` from statements: first the settings, then reports, alerts, gates and tests."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from lark import Token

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
from bbstream.lang.syntax import Statement, first_token, parse_words
from bbstream.lang.syntax_errors import EXAMPLES
from bbstream.lang.transforms import read_defaults, read_parses
from bbstream.spec import limits
from bbstream.spec.addresses import Address
from bbstream.spec.columns import RESERVED_NAMES
from bbstream.spec.conditions import COUNTS
from bbstream.spec.model import RISE, Alert, Default, Override, Reported, Requirement, Spec

T = TypeVar("T")

_REQUIRED = {"prior": "prior uniform", "report": "report mean, interval"}


class Builder:
    """Builds as much of a spec as can be built, leaving out the parts that have mistakes."""

    def __init__(self, statements: Sequence[Statement], mistakes: Mistakes) -> None:
        self._statements = [statement for statement in statements if statement.words]
        self._mistakes = mistakes
        self._spec = Spec()
        self._keywords: dict[str, Token] = {}  # by kind of statement, for messages to point at

    def build(self, optional: Collection[str]) -> Spec:
        """Build the spec in stages, each using earlier ones. Its name is "" if it has no `name`."""
        for statement in self._statements:
            with self._mistakes.caught(defines=_meant(statement.words)):
                statement.tree = parse_words(statement.words)
        self._read_settings()
        self._set(report=self._report())
        self._set(alerts=self._alerts())
        self._set(requirements=self._requirements())
        for kind, example in _REQUIRED.items():
            if not (kind in optional or self._of(kind)):
                start = Token("BREAK", "", line=1, column=1)
                self._mistakes.add(missing_line(start, f"this spec has no `{kind}`", example))
        return replace(self._spec, tests=read_tests(self._statements, self._spec, self._mistakes))

    def _of(self, *kinds: str) -> list[Statement]:
        return [statement for statement in self._statements if statement.kind in kinds]

    def _set(self, **parts: Any) -> None:
        self._spec = replace(self._spec, **parts)

    def _read_settings(self) -> None:
        """Read the settings. Priors come last, because a prior may refer to the objectives."""
        keywords, mistakes = self._keywords, self._mistakes
        self._read_once(SETTINGS)
        self._set(parses=read_parses(self._of("parse"), mistakes))
        self._set(defaults=read_defaults(self._of("default"), mistakes))
        self._read_within()
        if named := self._of("named_success", "named_counts"):
            self._spec = with_outcomes(named, self._spec, keywords, mistakes)
        self._read_alerts_to()
        self._set(objectives_for=self._overrides("objectives_for", read_objective))
        read = partial(read_prior, spec=self._spec)
        self._read_once({"prior": read})
        self._set(priors_for=self._overrides("priors_for", read))
        for mistake in bad_combinations(self._spec, keywords):
            mistakes.add(mistake)
        if (overrides := self._of("objectives_for")) and "objective" not in keywords:
            message = "the other keys have no objective"
            mistakes.add(missing_line(overrides[0].words[0], message, "objective 99.9%"))
        if self._spec.source and self._spec.source.kind == "prometheus":
            # Weight each event by its counter's rise. Events from tests or files have none: use 1.
            self._set(weight=RISE, defaults=(*self._spec.defaults, Default(RISE, "1")))

    def _read_once(self, readers: Mapping[str, Callable[..., Any]]) -> None:
        for statement in self._of(*readers):
            with self._mistakes.caught(defines=statement.words):
                keyword = statement.words[0]
                first = self._keywords.setdefault(statement.kind, keyword)
                if first is not keyword:
                    hint = f"the first is on line {first.line}; merge them or remove one"
                    raise Mistake(keyword, f"a spec has only one {quoted(keyword.lower())}", hint)
                self._set(**{statement.kind: readers[statement.kind](*statement.tree.children)})

    def _read_within(self) -> None:
        if (success := self._of("success")) and (token := success[0].tree.children[1]):
            self._keywords["within"] = success[0].words[-2]
            with self._mistakes.caught():
                self._set(within=literals.duration(token))

    def _read_alerts_to(self) -> None:
        addresses: list[Address] = []
        for statement in self._of("alerts_to"):
            with self._mistakes.caught(defines=statement.words):
                keyword = self._keywords["alerts_to"] = statement.words[0]
                check_room(keyword, len(addresses), limits.ALERT_ADDRESSES, "of `alerts to`")
                if (address := read_alerts_to(*statement.tree.children)) in addresses:
                    raise Mistake(keyword, "alerts go there already", "remove this line")
                addresses.append(address)
        self._set(alerts_to=next(iter(addresses), None), more_alerts_to=(*addresses[1:],))

    def _overrides(self, kind: str, read: Callable[[Any], T]) -> tuple[Override[T], ...]:
        found: list[Override[T]] = []
        for statement in self._of(kind):
            keyword, (value, keys) = statement.words[0], statement.tree.children
            with self._mistakes.caught():
                check_room(keyword, len(found), limits.OVERRIDES, f"of `{keyword.lower()} … for`")
                own = read(value)
                found.append(Override(own, read_report_condition(keys, self._spec, key_field)))
        return tuple(found)

    def _report(self) -> tuple[Reported, ...]:
        fields: dict[str, Reported] = {}
        for node in (node for statement in self._of("report") for node in statement.tree.children):
            subject, alias = node.children
            token = alias or first_token(subject)
            with self._mistakes.caught(defines=[token]):
                measure = read_quantity(subject, self._spec)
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

    def _alerts(self) -> tuple[Alert, ...]:
        alerts: dict[str, Alert] = {}
        for statement in self._of("alert"):
            token = statement.tree.children[0]
            with self._mistakes.caught(defines=[token]):
                if (name := literals.name(token)) in alerts:
                    raise Mistake(token, f"two alerts are named {quoted(name)}", "rename one")
                check_room(token, len(alerts), limits.ALERTS, "alerts")
                alerts[name] = read_alert(statement.tree, self._spec)
        return tuple(alerts.values())

    def _requirements(self) -> tuple[Requirement, ...]:
        found: list[Requirement] = []
        for statement in self._of("require"):
            with self._mistakes.caught(defines=statement.words[:1]):
                check_room(statement.words[0], len(found), limits.REQUIREMENTS, "of `require`")
                found.append(read_requirement(statement.tree, self._spec))
        return tuple(found)


def _meant(words: Sequence[Token]) -> Iterator[str]:
    """The names that a statement with a syntax error may define, and its likely keyword."""
    yield from words
    yield closest(words[0], EXAMPLES) or ""
