"""Warns of what is allowed in a spec, but is hardly ever what its author means."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from lark import Token

from bbstream.lang.alerts import beside_builtin
from bbstream.lang.conditions import predicate_nodes
from bbstream.lang.diagnostics import Mistake, add_line, quoted, rewrite, with_fix
from bbstream.lang.measures import read_quantity
from bbstream.lang.outcomes import OutcomeLine, read_outcome_line
from bbstream.lang.printer import format_condition
from bbstream.lang.priors import read_prior
from bbstream.lang.syntax import Node, Statement, first_token
from bbstream.spec.conditions import (
    And,
    Comparison,
    Condition,
    Count,
    Field,
    In,
    Not,
    Or,
    Predicate,
    Reading,
    Subject,
    Value,
    operands,
    quantities,
    subjects,
)
from bbstream.spec.durations import format_duration
from bbstream.spec.measures import Measure
from bbstream.spec.model import Alert, Counts, Spec
from bbstream.spec.possibility import Bounds, bounds, truth_values
from bbstream.spec.priors import Beta, BetaAtObjective, error_budget
from bbstream.spec.traps import trap_in
from bbstream.text import exact_percent, rounded

# A `… for` line is checked for being unreachable against only this many earlier lines, as comparing
# all 200 would be slow.
_LOOK_BACK = 20
_SMALLEST_SHAPE = 0.1
_ALWAYS = {True: "always true", False: "never true"}


def lint(statements: Sequence[Statement], spec: Spec) -> Iterator[Mistake]:
    """Yield the warnings about a spec that has no errors."""
    alerts, requirements = iter(spec.alerts), iter(spec.requirements)
    earlier: dict[str, list[Condition]] = defaultdict(list)  # each `for` so far, by what it sets
    for statement in statements:
        kind, children = statement.kind, statement.tree.children
        yield from _setting_warnings(statement, spec)
        match kind:
            case "where" | "trial" | "success":
                if not isinstance(condition := getattr(spec, kind), Field):
                    yield from condition_warnings(children[0], condition, spec)
            case "named_success" | "named_counts":
                line = read_outcome_line(statement, spec)
                yield from _outcome_warnings(line, earlier[f"as {line.name.strip('`')}"], spec)
            case "alert":
                yield from _alert_warnings(statement.tree, next(alerts), spec)
            case "require":
                yield from condition_warnings(children[0], next(requirements).condition, spec)
            case "priors_for" | "objectives_for":
                condition = getattr(spec, kind)[len(earlier[kind])].condition
                yield from _for_warnings(children[1], condition, earlier[kind], spec)


def _setting_warnings(statement: Statement, spec: Spec) -> Iterator[Mistake]:
    """The warnings about a statement apart from its conditions."""
    children = statement.tree.children
    match statement.kind:
        case "prior" | "priors_for":
            yield from _overconfident(children[0], spec)
        case "report":
            yield from _report_warnings(children, spec)
        case "forget":
            yield from _forgets_early(children[0], spec)
        case "per":
            yield from _anytime_on_units(statement.words[0], spec)
        case "counts" | "named_counts" if children[0].lower() == "failures" and not children[1]:
            hint = "write `counts failures failures of …`; if this is meant, put it in ``"
            hint = with_fix(hint, rewrite(f"{children[0]} failures", children[0]))
            yield Mistake(children[0], "this field is counted as the successes", hint)
        case "alerts_to" if not spec.alerts:
            hint = add_line("alert degraded when P(rate < 99%) > 0.95")
            yield Mistake(statement.words[0], "this spec has no alert to send", hint)


def _outcome_warnings(line: OutcomeLine, earlier: list[Condition], spec: Spec) -> Iterator[Mistake]:
    rule = line.rule
    if line.test and not isinstance(rule.test, Field | Counts):
        yield from condition_warnings(line.test, rule.test, spec)
    if line.where and rule.where:
        yield from condition_warnings(line.where, rule.where, spec)
    if line.keys and rule.keys:
        yield from _for_warnings(line.keys, rule.keys, earlier, spec)


def condition_warnings(node: Node, condition: Condition, spec: Spec) -> Iterator[Mistake]:
    is_explained = False
    burns: set[float] = set()
    for own, (test, keys) in zip(predicate_nodes(node), _with_keys(condition), strict=True):
        yield from _string_warnings(own, test)
        burn = _burn_threshold(test.subject, test.value if isinstance(test, Comparison) else 0)
        if burn not in burns and (found := _unreachable_burn(first_token(own), burn, keys, spec)):
            burns.add(burn)
            yield found
        if len(possible := truth_values(test)) == 1:
            is_explained = True
            yield _out_of_range(own, test, *possible)
    if not is_explained and len(possible := truth_values(condition)) == 1:
        (outcome,) = possible
        wrong, right = ("or", "and") if outcome else ("and", "or")
        hint = f"is an `{wrong}` meant to be `{right}`, or is a comparison the wrong way round?"
        yield Mistake(first_token(node), f"this condition is {_ALWAYS[outcome]}", hint)


def _alert_warnings(node: Node, alert: Alert, spec: Spec) -> Iterator[Mistake]:
    _, when, _, until, *_ = node.children
    if alert.condition is None:
        return
    if alert.builtin:
        yield from condition_warnings(beside_builtin(when), alert.condition, spec)
        return
    found = list(condition_warnings(when, alert.condition, spec))
    yield from found or _unheard_silence(first_token(when), alert.condition, alert.reports, spec)
    if alert.until:
        yield from condition_warnings(until, alert.until, spec)


def _report_warnings(nodes: Sequence[Node], spec: Spec) -> Iterator[Mistake]:
    """Warn of unreachable burn rates in `report`, except those that an alert's warnings cover."""
    whens = (alert.condition for alert in spec.alerts if alert.condition)
    alerted = {each for when in whens for each in quantities(when)}
    for subject, _ in (node.children for node in nodes):
        measure = read_quantity(subject, spec)
        if isinstance(measure, Measure) and measure not in alerted:
            burn = _burn_threshold(Reading(measure))
            if found := _unreachable_burn(first_token(subject), burn, (), spec):
                yield found


def _with_keys(
    condition: Condition, keys: tuple[Condition, ...] = ()
) -> Iterator[tuple[Predicate, tuple[Condition, ...]]]:
    """Yield each predicate, with the conditions on key fields that are joined to it by `and`."""
    match condition:
        case And(parts):
            keys += tuple(o for o in parts if all(isinstance(s, Field) for s in subjects(o)))
        case Or(parts):
            pass
        case Not(operand):
            parts = (operand,)
        case _:
            yield condition, keys
            return
    for part in parts:
        yield from _with_keys(part, keys)


def _burn_threshold(subject: Subject, compared_with: Value = 0) -> float:
    """The x of `burn > x` or `P(burn > x)`, or 0 for any other subject."""
    match subject:
        case Reading(Measure("burn")):
            return float(compared_with)
        case Reading(Measure("P(burn)", (_, (_, float(threshold))))):
            return threshold
    return 0


def _unreachable_burn(
    token: Token, burn: float, keys: Sequence[Condition], spec: Spec
) -> Mistake | None:
    """Warn if some key's objective puts this burn rate out of reach.

    The highest burn rate, when every event fails, is 1 / (1 - objective). Only the keys that meet
    all the conditions in `keys` are considered.
    """
    if not (burn and spec.objective):
        return None
    earlier: list[Condition] = []
    for objective, own in (
        *((each.value, [each.condition]) for each in spec.objectives_for),
        (spec.objective, []),
    ):
        highest = float(1 / error_budget(objective))
        applies = And((*keys, *own, *map(Not, earlier[-_LOOK_BACK:])))
        if burn >= highest and (not keys or True in truth_values(applies)):
            where = f" for {format_condition(own[0])}" if own else ""
            aim = f"`objective {exact_percent(objective)}{where}`"
            hint = f"if every event fails, the burn is {highest:.4g}; use a lower threshold"
            hint += " for those keys" * bool(spec.objectives_for)
            return Mistake(token, f"a burn of {burn:g} can't be reached under {aim}", hint)
        earlier += own
    return None


def _string_warnings(node: Node, test: Predicate) -> Iterator[Mistake]:
    last = node.children[-1]
    tokens = last.children if isinstance(test, In) else [last]
    for token, value in zip(tokens, operands(test), strict=False):
        if trap := trap_in(test, value):
            yield Mistake(token, trap.message, trap.hint)


def _out_of_range(node: Node, test: Predicate, outcome: bool) -> Mistake:
    name, (low, high) = first_token(node), bounds(test.subject)
    hint = f"{quoted(name)} is from {low:g} to {high:g}"
    if math.isinf(low) or math.isinf(high):
        side = f"above {high:g}" if math.isinf(low) else f"below {low:g}"
        hint = f"{quoted(name)} is never {side}"
    if not isinstance(test, Comparison):
        return Mistake(name, "none of these values is possible", hint)
    value = node.children[-1]
    is_percent = not isinstance(test.value, str) and low < test.value / 100 < high < test.value
    if is_percent and "%" not in value:
        hint = with_fix(f"{hint}; did you mean {value}%?", rewrite(f"{value}%", value))
    return Mistake(value, f"this comparison is {_ALWAYS[outcome]}", hint)


def _for_warnings(
    node: Node, keys: Condition, earlier: list[Condition], spec: Spec
) -> Iterator[Mistake]:
    """Warn if a `for` is suspect, or an `earlier` one takes all its keys. Appends to `earlier`."""
    if found := list(condition_warnings(node, keys, spec)):
        yield from found
    elif any(True not in truth_values(And((keys, Not(each)))) for each in earlier[-_LOOK_BACK:]):
        hint = "the first match wins, so put the narrower condition first"
        yield Mistake(first_token(node), "an earlier line takes all of these keys", hint)
    earlier.append(keys)


def _overconfident(node: Node, spec: Spec) -> Iterator[Mistake]:
    """Warn of a Beta with a tiny shape, which piles nearly all of its belief up at one end."""
    beta, *others = read_prior(node, spec).components
    if isinstance(beta, BetaAtObjective) and spec.objective:
        beta = beta.at(spec.objective)
    if others or not isinstance(beta, Beta):
        return
    small, large = sorted((beta.alpha, beta.beta))
    if small >= _SMALLEST_SHAPE:
        return
    rare, message = "failure", "this prior is nearly sure that the rate is 0% or 100%"
    if large >= 1:
        # Near 0, the chance that Beta(a, b) is under x is about (b x)^a / Γ(1 + a).
        x = small / (small + large) / 10
        sure = min(math.floor(100 * (large * x) ** small / math.gamma(1 + small) + 0.5), 99)
        rare = "success" if beta.alpha < beta.beta else "failure"
        bound = rounded(100 * x, 2)
        side = f"under {bound:g}%" if rare == "success" else f"over {100 - bound:.12g}%"
        message = f"before any event, this prior is already {sure}% sure that the rate is {side}"
    hint = (
        f"a shape under {_SMALLEST_SHAPE} makes intervals far too narrow until the first {rare}; "
        "use `prior jeffreys`, and `burning fast` to page"
    )
    yield Mistake(first_token(node), message, hint)


def _anytime_on_units(token: Token, spec: Spec) -> Iterator[Mistake]:
    names = (each.name for each in spec.quantities())
    name = next((name for name in names if name in ("anytime", "anytime_difference")), None)
    if name and not spec.within:
        message = f"a unit is a failure until it succeeds, so `{name}` loses its guarantee"
        yield Mistake(token, message, "add a `trial`, and end `success` with, say: within 7d")


def _forgets_early(token: Token, spec: Spec) -> Iterator[Mistake]:
    assert spec.forget
    if spec.forget < spec.longest_span:
        longest = format_duration(spec.longest_span)
        message = f"a quiet key is forgotten while its span of {longest} still holds events"
        hint = with_fix(f"write: forget after {longest}", rewrite(longest, token))
        yield Mistake(token, message, hint)
    elif spec.within and spec.forget <= spec.within:
        message = "a quiet key is forgotten with the units that are still waiting"
        yield Mistake(token, message, "make it longer than `within`")
    elif spec.window and spec.alerts and spec.forget <= spec.window.size:
        message = "a key is forgotten, and its alerts end, as soon as its window is empty"
        yield Mistake(token, message, "make it longer than the window")


def _unheard_silence(token: Token, when: Condition, reports: int, spec: Spec) -> Iterator[Mistake]:
    """Warn of an alert on silence that can't fire, as the report that it needs is never made."""

    def needs_empty(span: int) -> bool:
        """Whether the alert can hold only when there is no event in a span of this length."""
        size = spec.window.size if spec.window else 0
        trials = (s for s in subjects(when) if isinstance(s, Count) and s.name == "n")
        some: dict[Subject, Bounds] = {n: (1, 2**60) for n in trials if (n.span or size) >= span}
        return True not in truth_values(when, some)

    if spec.counts or spec.halflife or not needs_empty(0):
        return
    hint = None
    if spec.window is None:
        if spec.key_fields:
            hint = "a key has no report before its first event; to notice silence, add a `window`"
    elif reports > 1 and needs_empty(max(spec.longest_span, spec.window.size)):
        hint = "a silent key has only one empty report; drop `for`, and make the window longer"
        hint = hint.replace("window", "span") if spec.longest_span else hint
    elif spec.forget and spec.forget >= spec.longest_span > 0 and needs_empty(spec.forget):
        hint = "the key is forgotten first; make `forget after` longer than the span"
    if hint:
        yield Mistake(token, "this alert can never fire", hint)
