"""Watches the input for signs that a condition doesn't mean what its author thinks.

Such a condition rejects nothing: it is simply true or false for the wrong events, as
`status != "5xx"` is. So each of these warnings closes a gate. Only values that were really seen
raise a warning, and a later value may withdraw (settle) it, whatever the order or batching.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from bbstream.events.coercion import durations, interpret
from bbstream.events.conditions import glob_regex, holds
from bbstream.events.fields import conditions_in, tests_in
from bbstream.events.values import NULL_WORDS, composed, numbers, quoted
from bbstream.events.warnings import InputWarning
from bbstream.spec.conditions import (
    EQUALITIES,
    And,
    Comparison,
    Condition,
    Field,
    In,
    IsNull,
    Like,
    Matches,
    Not,
    Or,
    Predicate,
    Subject,
    operands,
    predicates,
    signed_predicates,
    subjects,
)
from bbstream.spec.model import Spec
from bbstream.spec.traps import REGEX_IN_LIKE, SQL_WILDCARD, STAR_IN_EXACT, Trap, trap_in

_STATUS_NAME = re.compile(r"(?i)^(?!.*(?:err|exit)).*(?:status|code$)")
_STATUS_CLASS = re.compile(r"[1-5][0-9xX][xX]")


class _String(NamedTuple):
    """A string that a condition compares with a field's text."""

    field: Field
    value: str
    how: str  # the operator: "==", "like", "matches", or "<" for any of <, <=, > and >=
    trap: Trap | None


# What a warning is about: a field, a string or a statement, and which check raised it.
_Topic = tuple[Field | _String | str, str]


@dataclass
class ConditionWatch:
    """Collects warnings about conditions. Threads may share it, and `add` merges Spark's copies."""

    strings: list[_String]
    numeric: set[Field]  # the fields that the spec also compares with a number
    null_tests: dict[Field, bool]  # for each field under `is null`, whether the test is negated
    found: dict[_Topic, str] = field(default_factory=dict)
    settled: set[_Topic] = field(default_factory=set)

    @classmethod
    def about(cls, spec: Spec) -> "ConditionWatch":
        tests = list(tests_in(spec))
        strings = list(dict.fromkeys(string for test in tests for string in _strings(test)))
        numeric = {
            test.subject
            for test in tests
            if isinstance(test.subject, Field)
            and any(interpret(each, "<")[0] in ("number", "flag") for each in operands(test))
        }
        null_tests = {
            test.subject: is_negated
            for condition in conditions_in(spec)
            for test, is_negated in signed_predicates(condition)
            if isinstance(test, IsNull) and isinstance(test.subject, Field)
        }
        return cls(strings, numeric, null_tests)

    def see(self, text: Mapping[Field, pl.Series]) -> None:
        """Look at the fields of a batch of records, filtered ones too."""
        for string in self.strings:
            if (string, "match") not in self.settled:
                self._look_for(string, text[string.field])
        for name, is_negated in self.null_tests.items():
            if (name, "null") not in self.found:
                self._look_for_null_words(name, text[name], is_negated)

    def see_successes(
        self, statuses: Sequence[Field], text: Mapping[Field, pl.Series], is_success: pl.Series
    ) -> None:
        """Look for a status of 0 among successes. `statuses` is what `blind_statuses` gave."""
        for status in statuses:
            # 0 and -1 sort no later than "000" as text, so most batches need no parsing.
            may_be_zero = ((text[status] <= "000") & is_success).any()
            if may_be_zero and ((numbers(text[status]) <= 0) & is_success).any():
                self.found[status, "status"] = (
                    f"{status.name} 0, which means no response, counts as a success. "
                    f"Start the condition with `{status.name} >= 100 and`"
                )

    def see_where(
        self,
        where: Condition,
        text: Mapping[Field, pl.Series],
        truth: pl.Series,
        counts: Mapping[str, pl.Series],
        is_trial: pl.Series | None,
        name: str = "`where`",
    ) -> None:
        """Look for events that a `where` filtered out only because they lack one of its fields."""
        if is_trial is not None:
            for role, has_role in (("trial", is_trial), ("success", counts["successes"] > 0)):
                if (has_role & truth).any():
                    self.settled.add((name, role))
                elif names := _lacking(where, text, has_role & truth.is_null()):
                    other = "success" if role == "trial" else "trial"
                    self.found[name, role] = (
                        f"{name} filtered out every event that meets `{role}`, as they have no "
                        f"{names[0]}. Move the test of {names[0]} into `{other}`"
                    )
        elif truth.has_nulls() and (name, "failures") not in self.found:
            lenient = _lenient(where)
            if lenient != where and (dropped := truth.is_null() & (counts["failures"] > 0)).any():
                given: dict[Subject, pl.Series] = dict(text.items())
                if names := _lacking(where, text, dropped & holds(lenient, given)):
                    self.found[name, "failures"] = (
                        f"{name} filtered out some failures only because they have no {names[0]}. "
                        f"To count them, put `{names[0]} is null or` before the test of "
                        f"{names[0]}. To leave them out, put `{names[0]} is not null and`"
                    )

    def add(self, other: "ConditionWatch") -> None:
        self.found |= other.found
        self.settled |= other.settled

    def warnings(self) -> list[InputWarning]:
        """The warnings not withdrawn: one for each field and check, but at most one per string."""
        texts: dict[object, str] = {}
        for topic, text in sorted(self.found.copy().items(), key=lambda it: it[0][1] != "match"):
            if topic not in self.settled and (topic[0], "match") not in self.settled:
                texts.setdefault(topic[0] if isinstance(topic[0], _String) else topic, text)
        return [InputWarning(text, closes_gate=True) for text in texts.values()]

    def _look_for(self, string: _String, text: pl.Series) -> None:
        name, value = string.field.name, quoted(string.value)
        if string.how == "<":
            if string.trap and text.count():
                advice = f"{string.trap.message}: {string.trap.hint}"
                self.found[string, "match"] = f"{name} is compared with {value}, but {advice}"
        elif _matches(string, text).any():
            self.settled.add((string, "match"))
            return
        elif (string, "match") not in self.found:
            for near, advice in _near_misses(string, text):
                if len(near):
                    start = f"{name} never matches {value}, but is {quoted(near[0])} in some events"
                    self.found[string, "match"] = f"{start}. {advice}"
                    break
        self._check_type(string, text)

    def _check_type(self, string: _String, text: pl.Series) -> None:
        """Warn if a string is compared with a field that so far holds only numbers, or booleans."""
        name = string.field.name
        for kind in ("a number", "true or false"):
            if (string, kind) in self.settled:
                continue
            # A field that the spec also compares with a number may mix numbers and words.
            is_expected = string.field in self.numeric and not re.search(r"\d", string.value)
            # The first few values are enough to rule out most fields.
            may_warn = not is_expected and _are_all(kind, _present(text.head(10)))
            values = _present(text) if may_warn else text.clear()
            if not may_warn or _could_be(kind, string) or not _are_all(kind, values):
                self.settled.add((string, kind))
            elif len(values):
                self.found[string, kind] = (
                    f"{name} is {kind} in every event, such as {quoted(values[0])}, so comparing "
                    f"it with the text {quoted(string.value)} means nothing. "
                    f"Compare it with {kind}, with no quotes"
                )

    def _look_for_null_words(self, name: Field, text: pl.Series, is_negated: bool) -> None:
        named = {each.value for each in self.strings if each.field == name}
        if (hits := text.is_in([word for word in NULL_WORDS if word not in named])).any():
            word = quoted(text.filter(hits)[0])
            cure = f"and {name.name} != {word}" if is_negated else f"or {name.name} == {word}"
            self.found[name, "null"] = (
                f"{name.name} is {word} in some events, which is text and not null. If it stands "
                f"for no value, add `{cure}` after `is {'not ' * is_negated}null`"
            )


def _strings(test: Predicate) -> Iterator[_String]:
    how = "like" if isinstance(test, Like) else "matches" if isinstance(test, Matches) else "=="
    if isinstance(test, Comparison) and test.operator not in EQUALITIES:
        how = "<"
    for value in operands(test):
        is_text = how != "<" or interpret(value, how)[0] == "text"
        if isinstance(test.subject, Field) and isinstance(value, str) and is_text:
            yield _String(test.subject, composed(value), how, trap_in(test, value))


def _regex(string: _String) -> str:
    if string.how == "==":
        return f"^{pl.escape_regex(string.value)}$"
    return glob_regex(string.value) if string.how == "like" else string.value


def _matches(string: _String, text: pl.Series) -> pl.Series:
    return text == string.value if string.how == "==" else text.str.contains(_regex(string))


def _near_misses(string: _String, text: pl.Series) -> Iterator[tuple[pl.Series, str]]:
    """Yield the values that would match under each likely misreading, and what to write instead."""
    value = string.value

    def matching(regex: str) -> pl.Series:
        with suppress(pl.exceptions.PolarsError):  # the string may be no valid regex
            return text.filter(text.str.contains(regex))
        return text.clear()

    if _STATUS_CLASS.fullmatch(value):
        start = value.rstrip("xX")
        advice = f'For a class of statuses, write `like "{start.ljust(3, "?")}"`'
        yield matching(f"^{start}[0-9]{{{3 - len(start)}}}$"), advice
    if trap := string.trap:
        meant = {STAR_IN_EXACT: glob_regex(value), REGEX_IN_LIKE: value}
        meant[SQL_WILDCARD] = glob_regex(value.replace("%", "*"))
        yield matching(meant.get(trap, value.replace("\b", r"\b"))), f"{trap.message}: {trap.hint}"
    if string.how == "==":
        kind, amount = interpret(value, "<")
        if kind == "number":
            if abs(float(amount)) < 2**53:
                yield (
                    text.filter(numbers(text) == amount),
                    "To compare numbers, leave out the quotes",
                )
            return
        if kind == "duration":
            advice = "`==` compares text: to compare durations, use `<=` and `>=`"
            distinct = text.unique()
            yield distinct.filter(durations(distinct) == amount), advice
        # Only run the slow case-insensitive match on values of the same length.
        text = text.filter(text.str.len_bytes() == len(value.encode())).unique()
    yield matching(f"(?i){_regex(string)}"), "Letter case matters: write it as the events do"


def _present(text: pl.Series) -> pl.Series:
    return text.filter(~text.is_in(NULL_WORDS))


def _are_all(kind: str, values: pl.Series) -> bool:
    if kind == "a number":
        return not values.cast(pl.Float64, strict=False).has_nulls()
    return bool(values.str.to_lowercase().is_in(["true", "false"]).all())


def _could_be(kind: str, string: _String) -> bool:
    """Whether a value of this `kind` could match the string. "NULL" or "N/A" fits any kind."""
    value = string.value
    if value in NULL_WORDS:
        return True
    if kind == "true or false":
        return bool(_matches(string, pl.Series(["true", "false", "True", "False"])).any())
    if string.how == "matches":
        return not re.fullmatch(r"[A-Za-z_ |^$()]+", value)
    if string.how == "like":
        return bool(re.fullmatch(r"[-+0-9.eE*?]*", value))
    return _are_all(kind, pl.Series([value]))


def _lacking(where: Condition, text: Mapping[Field, pl.Series], rows: pl.Series) -> list[str]:
    """The names of the fields of `where` that some of these rows lack."""
    if not rows.any():
        return []
    fields = (each for each in dict.fromkeys(subjects(where)) if isinstance(each, Field))
    return [each.name for each in fields if (text[each].is_null() & rows).any()]


def _lenient(condition: Condition) -> Condition:
    """Rewrite `code != 404` as its author may read it: `code != 404 or code is null`."""
    match condition:
        case And(parts) | Or(parts):
            return type(condition)(tuple(map(_lenient, parts)))
        case Not(IsNull()):
            return condition
        case Comparison(_, "!=") | Not():
            return Or((condition, *map(IsNull, subjects(condition))))
    return condition


def blind_statuses(success: Condition) -> list[Field]:
    """Find status fields whose tests treat 0 (no response) like 200, as `status < 500` does."""
    tests: dict[Field, list[Predicate]] = {}
    for test in predicates(success):
        is_plain = isinstance(test, Comparison | In | Like | Matches)
        if is_plain and isinstance(test.subject, Field) and _STATUS_NAME.match(test.subject.name):
            tests.setdefault(test.subject, []).append(test)
    samples = pl.Series([0, 200, *range(300, 600)]).cast(pl.String)
    blind = []
    for status, own in tests.items():
        truths = [holds(test, {status: samples}) for test in own]
        if all(each[0] == each[1] for each in truths) and any(t.n_unique() > 1 for t in truths):
            blind.append(status)
    return blind
