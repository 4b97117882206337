"""Reads named outcomes: the `success` and `counts` statements that end in `as NAME`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from lark import Token

from bbstream.lang import literals
from bbstream.lang.conditions import event_field, key_field, read_condition
from bbstream.lang.diagnostics import Mistake, Mistakes, check_room, quoted
from bbstream.lang.settings import read_counts, read_success
from bbstream.lang.syntax import Node, Statement, first_token
from bbstream.spec import limits
from bbstream.spec.conditions import Condition
from bbstream.spec.model import OUTCOME, Counts, NamedOutcome, OutcomeRule, Spec


class OutcomeLine(NamedTuple):
    """One `success … as` or `counts … as` statement, with tokens for error messages to point at."""

    keyword: Token
    name: Token
    rule: OutcomeRule
    within: Token | None
    # The trees of the rule's parts, each of which may be absent.
    test: Node | None
    where: Node | None
    keys: Node | None

    @property
    def series(self) -> object:
        """The fields after `cumulative per`, or None if the statement has no `cumulative`."""
        return self.rule.test.series if isinstance(self.rule.test, Counts) else None


def with_outcomes(
    statements: Sequence[Statement], spec: Spec, keywords: dict[str, Token], mistakes: Mistakes
) -> Spec:
    """Add the named outcomes to a spec that has its other settings, and note their `keywords`."""
    with mistakes.caught():
        _check_rest_of_spec(statements[0].words[0], spec, keywords)
    lines: list[OutcomeLine] = []
    for statement in statements:
        with mistakes.caught(defines=[*statement.words, OUTCOME.name]):
            line = read_outcome_line(statement, spec)
            _check_beside(line, lines)
            lines.append(line)
    outcomes = []
    for name in dict.fromkeys(literals.name(line.name) for line in lines):
        with mistakes.caught(defines=[name, OUTCOME.name]):
            outcomes.append(_outcome([line for line in lines if literals.name(line.name) == name]))
    counts = [line for line in lines if isinstance(line.rule.test, Counts)]
    if lines and not keywords.keys() & {"success", "counts"}:
        keywords["counts" if counts else "success"] = (counts or lines)[0].keyword
    if lines and lines[0].within:
        keywords.setdefault("within", lines[0].within)
    tests = (rule.test for outcome in outcomes for rule in outcome.rules)
    return replace(
        spec,
        outcomes=tuple(outcomes),
        within=max((each.within or 0 for each in outcomes), default=0) or None,
        counts=next((test for test in tests if isinstance(test, Counts)), None),
    )


def read_outcome_line(statement: Statement, spec: Spec) -> OutcomeLine:
    *parts, before_name, naming = statement.tree.children
    name, after_name, where, keys = naming.children
    is_counts = statement.kind == "named_counts"
    # `within` and `cumulative` may come on either side of the name.
    if after_name and (before_name or isinstance(after_name, Token) == is_counts):
        hint = "`success` may have one `within`, and `counts` one `cumulative`"
        raise Mistake(first_token(after_name), "this can't follow the outcome's name", hint)
    literals.name(name)
    extra = before_name or after_name
    rule = OutcomeRule(
        read_counts(parts[0], parts[1], parts[2], extra) if is_counts else read_success(parts[0]),
        where and read_condition(where, event_field),
        keys and _keys(keys, spec),
    )
    within, test = (None, None) if is_counts else (extra, parts[0])
    if within:
        literals.duration(within)
    return OutcomeLine(statement.words[0], name, rule, within, test, where, keys)


def _keys(node: Node, spec: Spec) -> Condition:
    if spec.trial:
        message = "under `trial` a success has no key of its own, so `for` can't choose its rule"
        raise Mistake(first_token(node), message, "write one condition that serves every key")
    unnamed = replace(spec, outcomes=())
    return read_condition(node, lambda subject: key_field(unnamed, subject))


def _check_rest_of_spec(keyword: Token, spec: Spec, keywords: dict[str, Token]) -> None:
    for kind in ("success", "counts"):
        if kind in keywords:
            hint = f"line {keyword.line} names its outcome, so end this one with `as NAME` too"
            raise Mistake(keywords[kind], "named and unnamed outcomes don't mix", hint)
    if OUTCOME in spec.event_key_fields:
        hint = "named outcomes make a key field of that name; rename the event's field"
        token = keywords["by" if OUTCOME in spec.by else "compare"]
        raise Mistake(token, "the key would have two fields named `outcome`", hint)


def _check_beside(line: OutcomeLine, earlier: Sequence[OutcomeLine]) -> None:
    """Refuse an outcome's line that repeats a name, breaks a limit or clashes with earlier ones."""
    name, plain = literals.name(line.name), [each for each in earlier if not each.keys]
    twins = [each for each in plain if literals.name(each.name) == name]
    if twins and not line.keys:
        hint = f"the first is on line {twins[0].name.line}; rename one, or give it `for` some keys"
        raise Mistake(line.name, f"two outcomes are named {quoted(name)}", hint)
    if line.keys:
        keyed = len(earlier) - len(plain)
        check_room(line.name, keyed, limits.OVERRIDES, "outcome rules with `for`")
    else:
        check_room(line.name, len(plain), limits.OUTCOMES, "outcomes")
    first = earlier[0] if earlier else line
    if line.series != first.series:
        hint = f"give this line and line {first.name.line} the same `cumulative`, or neither"
        raise Mistake(line.keyword, "all outcomes are read from the same series", hint)
    if bool(line.within) != bool(first.within):
        hint = f"give one to this line and to line {first.name.line}; they may differ"
        raise Mistake(line.keyword, "either every outcome has `within`, or none has", hint)


def _outcome(lines: Sequence[OutcomeLine]) -> NamedOutcome:
    """Join one outcome's lines. A `for` line with no `where` inherits the main line's `where`."""
    name, plain = literals.name(lines[0].name), next((e for e in lines if not e.keys), None)
    if plain is None:
        message = f"the other keys have no rule for {quoted(name)}"
        hint = f"add a line that ends in `as {lines[0].name}`, with no `for`"
        raise Mistake(lines[0].name, message, hint, missing=[name])
    for line in lines if plain.series is not None else ():
        assert isinstance(line.rule.test, Counts) and isinstance(plain.rule.test, Counts)
        if line.rule.test.is_failures != plain.rule.test.is_failures:
            hint = "count successes in all of its lines, or failures in all"
            raise Mistake(line.keyword, f"the counters of {quoted(name)} differ in kind", hint)
    keyed = (replace(e.rule, where=e.rule.where or plain.rule.where) for e in lines if e.keys)
    within = literals.duration(plain.within) if plain.within else None
    return NamedOutcome(name, (*keyed, plain.rule), within)
