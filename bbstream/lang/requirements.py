"""Reads one `require` statement."""

from collections.abc import Iterator

from bbstream.lang.conditions import key_field, read_report_condition, requirement_subject
from bbstream.lang.diagnostics import Mistake
from bbstream.lang.printer import format_field, format_value
from bbstream.lang.syntax import Node, first_token
from bbstream.spec.conditions import And, Comparison, Condition, In, subjects
from bbstream.spec.model import OUTCOME, Requirement, Spec
from bbstream.spec.possibility import truth_values


def read_requirement(node: Node, spec: Spec) -> Requirement:
    """Read a requirement. It may name the spec's alerts, so those must have been read."""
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
    """Yield what is true of each key that a gate judges, with the hint for a `for` against it."""
    yield [], "is an `and` meant to be `or`?"
    if spec.outcomes:
        names = tuple(each.name for each in spec.outcomes)
        yield [In(OUTCOME, names)], f"the outcomes are {', '.join(map(format_value, names))}"
    if compare := spec.compare:
        if compare.arms:
            arms = ", ".join(map(format_value, compare.arms))
            yield [In(compare.field, compare.arms)], f"the arms are {arms}"
        if compare.baseline is not None:
            baseline = f"{format_field(compare.field)} {format_value(compare.baseline)}"
            hint = f"{baseline} is the baseline, which a gate doesn't judge; name another arm"
            yield [Comparison(compare.field, "!=", compare.baseline)], hint
    # An event may have a field of its own called `outcome`, which is not the key's.
    if spec.where and not (spec.outcomes and OUTCOME in subjects(spec.where)):
        yield [spec.where], "`where` leaves out the events of all such keys"
