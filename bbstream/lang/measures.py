"""Reads measures and their parameters, and checks them against the table `MEASURES`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lark import Token

from bbstream.lang import literals
from bbstream.lang.diagnostics import Mistake, did_you_mean, missing_line, one_of, quoted, suggest
from bbstream.lang.priors import format_prior, need_objective, read_prior
from bbstream.lang.syntax import Node, first_token
from bbstream.spec import limits
from bbstream.spec.conditions import COUNTS, Count
from bbstream.spec.durations import format_duration
from bbstream.spec.measures import (
    MEASURES,
    OBJECTIVE,
    TAILS,
    Argument,
    Measure,
    Needs,
    Parameter,
    ParameterKind,
)
from bbstream.spec.model import Spec
from bbstream.spec.priors import Prior

ESTIMATORS = ("map", "mle")
_TAIL = "write P(rate < 99%) or P(rate > 99%)"
_TAIL_WORDS = {measure: word for word, measure in TAILS.items()}
_SAMPLES = {
    ParameterKind.PRIOR: "uniform",
    ParameterKind.ESTIMATOR: "mle",
    ParameterKind.TRIALS: "10",
    ParameterKind.COUNT: "1000",
}
_NEEDED_SPANS = {Needs.STEPS: "6h", Needs.PAST: "14d"}
_WITH_DECAY = {"anytime": "interval", "anytime_difference": "difference"}
# Other tools' names for our measures, which a hint translates.
_SYNONYMS = {
    "average": "mean",
    "avg": "mean",
    "rate": "mean",
    "mode": "map",
    "sd": "se",
    "std": "se",
    "stddev": "se",
    "var": "variance",
    "ci": "interval",
    "percentile": "quantile",
    "pdf": "density",
    "diff": "difference",
    "burn_rate": "burn",
    "budget": "budget_left",
    "error_budget": "budget_left",
}


def split_span(node: Node) -> tuple[list[Any], Token | None]:
    """Split a node such as `mean over 1h` into its children before `over`, and the duration."""
    *before, last = node.children
    if getattr(last, "data", None) == "span":
        return before, last.children[0]
    return node.children, None


def read_quantity(node: Node, spec: Spec, name: str | None = None) -> Count | Measure:
    """Read a count or measure. Pass `name` if the token has a suffix, as `interval.low` does."""
    children, span = split_span(node)
    token, *rest = children
    name = (name or token).lower()
    if name in COUNTS and not rest:
        return over(COUNTS[name], span, spec)
    measure = _tail(spec, *children) if node.data == "tail" else _named(token, name, rest, spec)
    _check_needs(token, measure, spec)
    if span is None and (example := _NEEDED_SPANS.get(measure.definition.needs)):
        hint = f"for example: {token} over {example}"
        raise Mistake(token, f"`{measure.name}` needs a span", hint)
    return over(measure, span, spec)


def over(quantity: Count | Measure, token: Token | None, spec: Spec) -> Count | Measure:
    if token is None:
        return quantity
    steps, window = read_steps(token, spec, "`over`"), spec.window
    assert window
    step = format_duration(window.step)
    if window.size % window.step:
        message = f"`over` needs a window that is a whole number of its steps of {step}"
        raise Mistake(token, message, "change the window's size, or its `every`")
    if quantity.definition.needs is Needs.STEPS and steps > limits.STEPS_PER_CHANGE:
        longest = format_duration(limits.STEPS_PER_CHANGE * window.step)
        message = f"`{quantity.name}` spans at most {limits.STEPS_PER_CHANGE:,} steps"
        raise Mistake(token, message, f"with steps of {step}, that is {longest}")
    return replace(quantity, span=steps * window.step)


def read_steps(token: Token, spec: Spec, what: str) -> int:
    """Read a duration as a whole number of the window's steps."""
    if spec.window is None:
        raise missing_line(token, f"{what} needs a `window`", "window 1m")
    step = spec.window.step
    steps, rest = divmod(literals.duration(token), step)
    if rest:
        message = f"{token} is not a whole number of the window's steps of {format_duration(step)}"
        nearest = (format_duration(each * step) for each in (steps, steps + 1) if each)
        raise Mistake(token, message, did_you_mean(token, *nearest))
    return steps


def field_name(quantity: Count | Measure) -> str:
    """The name of a count's or measure's field in a report, when it has no `as`."""
    name = "p" if quantity.name in _TAIL_WORDS else quantity.name
    return f"{name}_{format_duration(quantity.span)}" if quantity.span else name


def format_measure(measure: Count | Measure) -> str:
    span = f" over {format_duration(measure.span)}" if measure.span else ""
    if measure.name in _TAIL_WORDS:
        side, threshold = dict(measure.arguments).values()
        return f"P({_TAIL_WORDS[measure.name]} {side} {threshold}){span}"
    arguments = [f"{name}={_format_argument(v)}" for name, v in dict(measure.arguments).items()]
    return " ".join([measure.name, *arguments]) + span


def suggest_measure(word: str, others: Sequence[str] = ()) -> str:
    if word.lower() in _SYNONYMS:
        return did_you_mean(word, _SYNONYMS[word.lower()])
    names = [*others, *(name for name in MEASURES if name not in _TAIL_WORDS)]
    return suggest(word, names, f"choose from {', '.join(names)} and P(rate < x)")


def _format_argument(value: Argument) -> str:
    if not isinstance(value, Prior):
        return str(value)
    return format_prior(value) if len(value.components) == 1 else f"({format_prior(value)})"


def _tail(spec: Spec, name: Token, word: Token, operator: Token, threshold: Token) -> Measure:
    if name.lower() != "p":
        raise Mistake(name, f"{quoted(name)} takes no condition", _TAIL)
    if word.lower() not in TAILS:
        raise Mistake(word, f"expected `rate` or `burn`, but found {quoted(word)}", _TAIL)
    if operator[0] not in "<>":
        raise Mistake(operator, "a rate is never exactly one value", _TAIL)
    limit: Argument
    if word.lower() == "burn":
        if threshold.type != "NUMBER" or (limit := float(literals.number(threshold))) < 0:
            hint = "1 is the pace that the objective allows; for example: P(burn > 14.4)"
            raise Mistake(threshold, f"a burn rate can't be {threshold}", hint)
    elif threshold.type == "OBJECTIVE":
        need_objective(threshold, spec)
        limit = OBJECTIVE
    else:
        limit = float(literals.proportion(threshold, "a rate", ends=True))
    return Measure(TAILS[word.lower()], (("side", operator[0]), ("threshold", limit)))


def _named(token: Token, name: str, arguments: Sequence[Node], spec: Spec) -> Measure:
    if name == "p":
        raise Mistake(token, "P needs a threshold", _TAIL)
    if name in COUNTS:
        raise Mistake(token, f"`{name}` takes no parameters", f"write `{name}` alone")
    if name not in MEASURES:
        raise Mistake(token, f"unknown measure {quoted(token)}", suggest_measure(name))
    parameters = MEASURES[name].parameters
    given = _given(name, parameters, arguments, spec)
    values = []
    for parameter in parameters:
        word = next((word for word in parameter.names if word in given), parameter.name)
        if (value := given.get(word, parameter.default)) is None:
            needed = " ".join(_sample(each) for each in parameters if each.default is None)
            hint = f"for example: {name} {needed}"
            raise Mistake(token, f"`{name}` needs {_forms(parameter)}", hint)
        values.append((word, value))
    return Measure(name, tuple(values))


def _given(
    measure: str, parameters: Sequence[Parameter], arguments: Sequence[Node], spec: Spec
) -> dict[str, Argument]:
    by_name = {word.lower(): (word, each) for each in parameters for word in each.names}
    given: dict[str, Argument] = {}
    for name, value in (argument.children for argument in arguments):
        if name.lower() not in by_name:
            words = [word for word, _ in by_name.values()]
            hint = suggest(name, words) if words else "it takes none"
            raise Mistake(name, f"`{measure}` has no parameter {quoted(name)}", hint)
        word, parameter = by_name[name.lower()]
        if word in given:
            raise Mistake(name, f"{quoted(name)} is given twice", "remove one")
        if any(other in given for other in parameter.names):
            raise Mistake(name, f"`{measure}` takes {_forms(parameter)}, not both", "remove one")
        given[word] = _argument(replace(parameter, name=word), value, spec)
    return given


def _argument(parameter: Parameter, value: Node | Token, spec: Spec) -> Argument:
    what, token = f"`{parameter.name}`", first_token(value)
    match parameter.kind, value:
        case ParameterKind.TRIALS, Token():
            return literals.whole_number(token, what, high=limits.TRIALS)
        case ParameterKind.COUNT, Token():
            return literals.whole_number(token, what)
        case ParameterKind.LEVEL, Token():
            return float(literals.proportion(token, what))
        case ParameterKind.RATE | ParameterKind.ESTIMATOR, Token():
            return float(literals.proportion(token, what, ends=True))
        case ParameterKind.DIFFERENCE, Token():
            return float(literals.proportion(token, what, low=-1, ends=True))
        case ParameterKind.PRIOR, _ if not isinstance(value, Token):
            return read_prior(value, spec)
        case ParameterKind.ESTIMATOR, _ if token.lower() in ESTIMATORS:
            return token.lower()
    raise Mistake(token, f"{what} can't be {quoted(token)}", f"for example: {_sample(parameter)}")


def _forms(parameter: Parameter) -> str:
    return one_of(f"{word}=" for word in parameter.names)


def _sample(parameter: Parameter) -> str:
    return f"{parameter.name}={_SAMPLES.get(parameter.kind, '5%')}"


def _check_needs(token: Token, measure: Measure, spec: Spec) -> None:
    needs = measure.definition.needs
    if needs is Needs.OBJECTIVE:
        need_objective(token, spec)
    if spec.halflife is not None and not measure.definition.allows_decay:
        other = f"`{_WITH_DECAY[measure.name]}`, or " if measure.name in _WITH_DECAY else ""
        hint = f"its guarantee needs whole counts; use {other}a `window`"
        raise Mistake(token, f"`{measure.name}` can't be used with `decay`", hint)
    if needs in (Needs.ARMS, Needs.BASELINE) and spec.compare is None:
        message = f"`{measure.name}` needs `compare`"
        raise missing_line(token, message, 'compare variant baseline "A"')
    if needs is Needs.BASELINE and spec.compare and spec.compare.baseline is None:
        hint = 'end the `compare` line with: baseline "A"'
        raise Mistake(token, f"`{measure.name}` needs a baseline", hint)
