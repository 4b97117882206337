"""Reads the statements that judge reports: `alert` and `require`."""

from collections.abc import Iterator
from functools import partial

from lark import Token, Tree

from bbstream.lang import literals
from bbstream.lang.conditions import (
    alert_subject,
    key_field,
    read_report_condition,
    requirement_subject,
)
from bbstream.lang.diagnostics import Mistake, add_line, missing_line, one_of, quoted, suggest
from bbstream.lang.measures import read_steps, split_span
from bbstream.lang.printer import format_field, format_value, format_values
from bbstream.lang.syntax import Node, first_token
from bbstream.lang.syntax_errors import streak_refused
from bbstream.spec.builtins import BUILTINS
from bbstream.spec.conditions import And, Comparison, Condition, Field, In, all_of, subjects
from bbstream.spec.model import OUTCOME, Alert, EveryEvents, EveryInterval, Requirement, Spec
from bbstream.spec.possibility import truth_values


def read_alert(node: Node, spec: Spec) -> Alert:
    name, when, streak, until, labels, annotations = node.children
    condition = partial(read_report_condition, spec=spec, resolve=alert_subject)
    builtin = _builtin(when, spec)
    if builtin and (extra := streak or until):
        raise streak_refused(first_token(extra), builtin, "for" if streak else "until")
    return Alert(
        literals.name(name),
        _key_tests(when, builtin, spec) if builtin else condition(when),
        _streak(streak, spec) if streak else 1,
        condition(until) if until else None,
        _pairs(labels, spec),
        _pairs(annotations, spec),
        builtin,
        _usual_over(when, builtin, spec) if builtin else None,
    )


def beside_builtin(when: Node) -> Node:
    """The rest of an alert's condition, without its built-in part."""
    return Tree("conjunction", [each for each in _conjuncts(when) if each.data != "builtin"])


def _conjuncts(node: Node) -> list[Node]:
    if node.data != "conjunction":
        return [node]
    return [each for child in node.children for each in _conjuncts(child)]


def _builtin(when: Node, spec: Spec) -> str | None:
    found = [each for each in _conjuncts(when) if each.data == "builtin"]
    if not found:
        return None
    if found[1:]:
        message = "an alert has at most one built-in condition"
        raise Mistake(first_token(found[1]), message, "give each an alert of its own")
    first, second, *_ = found[0].children
    name = f"{first} {second}".lower()
    if name not in BUILTINS:
        endings = [each.split()[1] for each in BUILTINS if each.split()[0] == first.lower()]
        hint = suggest(second, endings, f"write {one_of(BUILTINS)}")
        raise Mistake(second, f"there is no built-in condition {quoted(name)}", hint)
    if spec.window is None:
        raise missing_line(first, f"`{name}` needs a `window`", "window 1m")
    if BUILTINS[name].needs_objective and spec.objective is None:
        raise missing_line(first, f"`{name}` needs an `objective`", "objective 99.9%")
    if spec.window.size % spec.window.step:
        message = f"`{name}` needs a window that is a whole number of its steps"
        raise Mistake(first, message, "change the window's size, or its `every`")
    return name


def _usual_over(when: Node, builtin: str, spec: Spec) -> int | None:
    assert spec.window
    (node,) = (each for each in _conjuncts(when) if each.data == "builtin")
    token, default = split_span(node)[1], BUILTINS[builtin].usual_over
    if token is None:
        return default and spec.window.in_steps(default)
    if default is None:
        raise Mistake(token, f"`{builtin}` takes no `over`", "it chooses its own spans")
    return read_steps(token, spec, "`over`") * spec.window.step


def _key_tests(when: Node, builtin: str, spec: Spec) -> Condition | None:
    def key(spec: Spec, node: Node) -> Field:
        subject = alert_subject(spec, node)
        if not isinstance(subject, Field):
            message = f"`{builtin}` can be joined only to tests of key fields"
            hint = "it weighs the evidence itself; put this test in an alert of its own"
            raise Mistake(first_token(node), message, hint)
        return subject

    return all_of(
        [read_report_condition(each, spec, key) for each in beside_builtin(when).children]
    )


def _streak(token: Token, spec: Spec) -> int:
    if token.type == "DURATION":
        return read_steps(token, spec, f"`for {token}`")
    if spec.window is None and not isinstance(spec.emit, EveryEvents | EveryInterval):
        message = "`for` counts reports, so the spec must say when they go out"
        hint = add_line("emit every 1m", "add a `window`, or a line such as")
        raise Mistake(token, message, hint, missing=("window", "emit"))
    return literals.whole_number(token, "the number of reports")


def _pairs(node: Node | None, spec: Spec) -> tuple[tuple[str, str], ...]:
    if node is None:
        return ()
    if any(field.name == node.data for field in spec.report):
        message = f"the report has a field named `{node.data}`, which these would replace"
        raise Mistake(first_token(node), message, "give that field another name after `as`")
    pairs: dict[str, str] = {}
    for token, text in (pair.children for pair in node.children):
        if (name := literals.name(token)) in pairs:
            raise Mistake(token, f"{quoted(name)} is given twice", "remove one")
        pairs[name] = literals.string(text, spec.key_names if node.data == "annotations" else None)
    return tuple(sorted(pairs.items()))


def read_requirement(node: Node, spec: Spec) -> Requirement:
    """Read a `require`. It may name alerts, so `spec` must already hold its alerts."""
    test, scope = node.children
    condition = read_report_condition(test, spec, requirement_subject)
    if scope is None:
        return Requirement(condition)
    keys = read_report_condition(scope, spec, key_field)
    known: list[Condition] = [keys]
    for facts, hint in _known_of_keys(spec):
        known += facts
        if True not in truth_values(And(tuple(known))):
            raise Mistake(first_token(scope), "this `require` can match no key", hint)
    return Requirement(condition, keys)


def _known_of_keys(spec: Spec) -> Iterator[tuple[list[Condition], str]]:
    """Yield conditions that every key judged by a gate meets, each with the hint to show if a
    `require … for` contradicts it and so matches no key."""
    yield [], "is an `and` meant to be `or`?"
    if spec.outcomes:
        names = tuple(each.name for each in spec.outcomes)
        yield [In(OUTCOME, names)], f"the outcomes are {format_values(names)}"
    if compare := spec.compare:
        if compare.arms:
            yield [In(compare.field, compare.arms)], f"the arms are {format_values(compare.arms)}"
        if compare.baseline is not None:
            baseline = f"{format_field(compare.field)} {format_value(compare.baseline)}"
            hint = f"{baseline} is the baseline, which a gate doesn't judge; name another arm"
            yield [Comparison(compare.field, "!=", compare.baseline)], hint
    # Ignore a `where` that tests `outcome`, since it means the event's field, not the key's.
    if spec.where and not (spec.outcomes and OUTCOME in subjects(spec.where)):
        yield [spec.where], "`where` leaves out the events of all such keys"
