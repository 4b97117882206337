"""Reads `test` blocks. The names in an `expect` are checked here, before anything runs."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime

from lark import Token

from bbstream.clock import microseconds
from bbstream.lang import literals
from bbstream.lang.conditions import check_outcome_name
from bbstream.lang.diagnostics import Mistake, Mistakes, not_a_key_field, quoted
from bbstream.lang.expectations import read_check
from bbstream.lang.printer import format_value
from bbstream.lang.syntax import Node, Statement, first_token
from bbstream.spec.model import OUTCOME, Spec
from bbstream.spec.spec_tests import (
    GATE,
    EventFile,
    Expect,
    Given,
    GivenInput,
    JsonEvent,
    Outcome,
    Repeat,
    Replay,
    Scope,
    SpecTest,
    SpecTestStep,
)

_STEPS = ("given", "expect", "replay")
_TOLERANCE = 1e-6  # for `expect reports`, if it states none
_MOST_REPEATS = 100_000
_SUCCESS = re.compile(r"1(\.0)?|true|yes|y|t", re.I)
_FAILURE = re.compile(r"0(\.0)?|false|no|n|f", re.I)


def read_tests(
    statements: Sequence[Statement], spec: Spec, mistakes: Mistakes
) -> tuple[SpecTest, ...]:
    tests: dict[str, SpecTest] = {}
    for header, body in _blocks(statements, mistakes):
        steps = []
        for statement in (statement for statement in body if statement.kind in _STEPS):
            with mistakes.caught():
                steps.append(_step(statement, spec, mistakes))
        if header.kind == "test":
            with mistakes.caught():
                title = _title(header.tree.children[0], body, tests)
                tests[title] = SpecTest(title, tuple(steps), header.line)
    return tuple(tests.values())


def _blocks(
    statements: Sequence[Statement], mistakes: Mistakes
) -> Iterator[tuple[Statement, list[Statement]]]:
    header: Statement | None = None
    body: list[Statement] = []
    for statement in statements:
        keyword = statement.words[0]
        if header and statement.kind in (*_STEPS, "broken") and keyword.type != "TEST":
            body.append(statement)
            continue
        if header:
            yield header, body
            if statement.kind != "end_test":
                mistakes.add(_unclosed(header, f"put `}}` before line {statement.line}"))
        elif statement.kind in (*_STEPS, "end_test"):
            hint = 'a test looks like: test "a title" { given 1 0 1; expect n = 3 }'
            mistakes.add(
                Mistake(keyword, f"{quoted(keyword)} is outside a test", hint, missing=["test"])
            )
        header, body = statement if keyword.type == "TEST" else None, []
    if header:
        yield header, body
        mistakes.add(_unclosed(header, "end it with `}`"))


def _unclosed(header: Statement, hint: str) -> Mistake:
    hint = f"a test holds only `given` and `expect`; {hint}"
    return Mistake(header.words[0], "this test is not closed", hint, missing=["test"])


def _title(token: Token, body: Sequence[Statement], earlier: dict[str, SpecTest]) -> str:
    title = literals.string(token)
    if title in earlier:
        raise Mistake(token, f"line {earlier[title].line} has a test of this title", "rename one")
    if all(statement.kind == "given" for statement in body):
        raise Mistake(token, "this test has no `expect`", "add one, such as: expect mean > 0.5")
    return title


def _step(statement: Statement, spec: Spec, mistakes: Mistakes) -> SpecTestStep:
    if statement.kind == "replay":
        path, within = statement.tree.children
        tolerance = literals.proportion(within, "a tolerance", ends=True) if within else _TOLERANCE
        return Replay(literals.path(path), float(tolerance), statement.line)
    heading, *nodes = statement.tree.children
    scope = _scope(heading, spec) if heading else Scope()
    if statement.kind == "given":
        *nodes, cadence = nodes
        inputs = tuple(_input(spec, node) for node in nodes)
        _check_scope(statement.words[0], scope, inputs, spec)
        return Given(scope, inputs, cadence and _repeat(cadence, inputs), statement.line)
    if scope.time is not None and spec.window is None:
        hint = "without windows, put the `expect` after the events that it should see"
        raise Mistake(heading.children[-1], "`expect at` picks a window", hint, missing=["window"])
    checks = []
    for node in nodes:
        with mistakes.caught():
            checks.append(read_check(node, spec, statement.words))
            if heading and checks[-1].path == GATE:
                hint = "give it an `expect` of its own, with no `for` or `at`"
                raise Mistake(first_token(node), "the gate judges all keys together", hint)
    return Expect(scope, tuple(checks), statement.line)


def _check_scope(keyword: Token, scope: Scope, inputs: Sequence[GivenInput], spec: Spec) -> None:
    kinds = {type(item) for item in inputs}
    if scope.key and kinds != {Outcome}:
        raise Mistake(keyword, "`for` gives a key to outcomes only", "an event holds its own key")
    if scope.time is not None and EventFile in kinds:
        raise Mistake(keyword, "`at` can't date a file", "its events hold their own times")
    if Outcome in kinds and spec.compare and spec.compare.field.name not in dict(scope.key):
        hint = f'name it, as in: given for {spec.compare.field.name} "A": 20 successes'
        raise Mistake(keyword, "these outcomes belong to no arm", hint)


def _repeat(node: Node, inputs: Sequence[GivenInput]) -> Repeat:
    every, length = node.children
    if any(isinstance(item, EventFile) for item in inputs):
        raise Mistake(every, "`every` can't repeat a file", "its events hold their own times")
    interval = literals.duration(every)
    times, rest = divmod(literals.duration(length), interval)
    if rest:
        hint = "for example: given 99 successes, 1 failure every 1m for 1h"
        raise Mistake(length, f"{length} is not a whole number of {every}", hint)
    if times > _MOST_REPEATS:
        message = f"a `given` repeats at most {_MOST_REPEATS:,} times"
        raise Mistake(length, message, "give more events, less often")
    return Repeat(interval, times)


def _scope(node: Node, spec: Spec) -> Scope:
    *key, moment = node.children
    selectors = [_selector(spec, *selector.children) for part in key for selector in part.children]
    return Scope(tuple(selectors), _moment(moment) if moment else None)


def _selector(spec: Spec, token: Token, value: Token) -> tuple[str, str | None]:
    name = literals.field(token).name
    if name not in spec.key_names:
        raise not_a_key_field(token, name, spec.key_names)
    if name == OUTCOME.name:
        check_outcome_name(value, spec)
    return name, None if value.type == "NULL" else literals.key_text(value)


def _moment(token: Token) -> int:
    try:
        return microseconds(datetime.fromisoformat(literals.string(token)))
    except ValueError:
        hint = 'write it in ISO 8601, as in "2026-01-01T09:30:00Z"'
        raise Mistake(token, f"{token} is not a time", hint) from None


def _input(spec: Spec, node: Node) -> GivenInput:
    if node.data == "event_file":
        return EventFile(literals.path(node.children[0]))
    amount = node.children[0]
    count = literals.whole_number(amount, "a number of events", low=0) if amount else 1
    if node.data != "event":
        return Outcome(node.data == "successes", count)
    event = node.children[1]
    if isinstance(event, Token) and not (spec.line_format and event.type == "STRING"):
        return _outcome(event, count)
    return JsonEvent(_json(event), count)


def _outcome(token: Token, count: int) -> Outcome:
    if _SUCCESS.fullmatch(token.strip('"')):
        return Outcome(True, count)
    if _FAILURE.fullmatch(token.strip('"')):
        return Outcome(False, count)
    hint = "write outcomes as 1 and 0, or count them, as in: given 20 successes, 10 failures"
    raise Mistake(token, f"{quoted(token)} is not an outcome", hint)


def _json(node: Node | Token) -> str:
    """Write a test's event as JSON. Numbers keep their spelling, which matters in a key."""
    if isinstance(node, Token):
        if node.type == "STRING":
            return format_value(literals.string(node))
        if not re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?(e[-+]?\d+)?|true|false|null", node.lower()):
            raise Mistake(node, f"{node} is not a JSON number", "write it as in 0.5 or 503")
        return node.lower()
    parts = [_json(child) for child in node.children]
    if node.data == "member":
        return ":".join(parts)
    return ("[%s]" if node.data == "array" else "{%s}") % ",".join(parts)
