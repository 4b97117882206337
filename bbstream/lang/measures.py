"""Measures and their parameters, checked against the table."""

from collections.abc import Sequence

from lark import Token

from bbstream.lang import literals
from bbstream.lang.diagnostics import Mistake, quoted, suggest
from bbstream.lang.priors import format_prior, read_prior
from bbstream.lang.syntax import Node, first_token
from bbstream.spec import limits
from bbstream.spec.conditions import COUNTS
from bbstream.spec.measures import MEASURES, Argument, Measure, Needs, Parameter, ParameterKind
from bbstream.spec.model import Spec
from bbstream.spec.priors import Prior

_ESTIMATORS = ("map", "mle")
_TAIL = "write P(rate < 99%) or P(rate > 99%)"
_SAMPLES = {
    ParameterKind.PRIOR: "uniform",
    ParameterKind.ESTIMATOR: "mle",
    ParameterKind.TRIALS: "10",
}
# What other tools call them.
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
}


def read_measure(node: Node, spec: Spec, name: str | None = None) -> Measure:
    """`name` stands in for the node's own where that goes on, as `interval.low` does."""
    token, *rest = node.children
    measure = _tail(*node.children) if node.data == "tail" else _named(token, name or token, rest)
    _check_needs(token, measure, spec)
    return measure


def format_measure(measure: Measure) -> str:
    if measure.name == "p":
        (_, side), (_, threshold) = measure.arguments
        return f"P(rate {side} {threshold})"
    arguments = [f"{name}={_format_argument(value)}" for name, value in measure.arguments]
    return " ".join([measure.name, *arguments])


def suggest_measure(word: str, others: Sequence[str] = ()) -> str:
    if word.lower() in _SYNONYMS:
        return f"did you mean `{_SYNONYMS[word.lower()]}`?"
    names = [*others, *(name for name in MEASURES if name != "p")]
    return suggest(word, names, f"choose from {', '.join(names)} and P(rate < x)")


def _format_argument(value: Argument) -> str:
    if not isinstance(value, Prior):
        return str(value)
    return format_prior(value) if len(value.components) == 1 else f"({format_prior(value)})"


def _tail(name: Token, rate: Token, operator: Token, threshold: Token) -> Measure:
    if name.lower() != "p":
        raise Mistake(name, f"{quoted(name)} takes no condition", _TAIL)
    if rate.lower() != "rate":
        raise Mistake(rate, f"expected `rate`, but found {quoted(rate)}", _TAIL)
    if operator[0] not in "<>":
        raise Mistake(operator, "a rate is never exactly one value", _TAIL)
    limit = float(literals.proportion(threshold, "a rate", ends=True))
    return Measure("p", (("side", operator[0]), ("threshold", limit)))


def _named(token: Token, name: str, arguments: Sequence[Node]) -> Measure:
    name = name.lower()
    if name == "p":
        raise Mistake(token, "P needs a threshold", _TAIL)
    if name in COUNTS:
        raise Mistake(token, f"`{name}` is not a measure", "every report has it already")
    if name not in MEASURES:
        raise Mistake(token, f"unknown measure {quoted(token)}", suggest_measure(name))
    parameters = MEASURES[name].parameters
    given = _given(name, parameters, arguments)
    values = []
    for parameter in parameters:
        value = given.get(parameter.name, parameter.default)
        if value is None:
            hint = f"for example: {name} {_sample(parameter)}"
            raise Mistake(token, f"`{name}` needs `{parameter.name}=`", hint)
        values.append((parameter.name, value))
    return Measure(name, tuple(values))


def _given(
    measure: str, parameters: Sequence[Parameter], arguments: Sequence[Node]
) -> dict[str, Argument]:
    by_name = {parameter.name.lower(): parameter for parameter in parameters}
    given: dict[str, Argument] = {}
    for name, value in (argument.children for argument in arguments):
        parameter = by_name.get(name.lower())
        if parameter is None:
            hint = suggest(name, [p.name for p in parameters]) if parameters else "it takes none"
            raise Mistake(name, f"`{measure}` has no parameter {quoted(name)}", hint)
        if parameter.name in given:
            raise Mistake(name, f"{quoted(name)} is given twice", "remove one")
        given[parameter.name] = _argument(parameter, value)
    return given


def _argument(parameter: Parameter, value: Node | Token) -> Argument:
    what = f"`{parameter.name}`"
    match parameter.kind, value:
        case ParameterKind.TRIALS, Token():
            return literals.whole_number(first_token(value), what, high=limits.TRIALS)
        case ParameterKind.LEVEL, Token():
            return float(literals.proportion(first_token(value), what))
        case ParameterKind.RATE, Token():
            return float(literals.proportion(first_token(value), what, ends=True))
        case ParameterKind.DIFFERENCE, Token():
            return float(literals.proportion(first_token(value), what, low=-1, ends=True))
        case ParameterKind.PRIOR, _ if not isinstance(value, Token):
            return read_prior(value)
        case ParameterKind.ESTIMATOR, _ if first_token(value).lower() in _ESTIMATORS:
            return first_token(value).lower()
    token = first_token(value)
    raise Mistake(token, f"{what} can't be {quoted(token)}", f"for example: {_sample(parameter)}")


def _sample(parameter: Parameter) -> str:
    return f"{parameter.name}={_SAMPLES.get(parameter.kind, '5%')}"


def _check_needs(token: Token, measure: Measure, spec: Spec) -> None:
    needs = measure.definition.needs
    if needs is Needs.NO_DECAY and spec.halflife is not None:
        hint = "its guarantee needs whole counts; use `interval`, or a `window`"
        raise Mistake(token, f"`{measure.name}` can't be used with `decay`", hint)
    if needs in (Needs.ARMS, Needs.BASELINE) and spec.compare is None:
        hint = 'add a line such as: compare variant baseline "A"'
        raise Mistake(token, f"`{measure.name}` needs `compare`", hint, missing=["compare"])
    if needs is Needs.BASELINE and spec.compare and spec.compare.baseline is None:
        hint = 'end the `compare` line with: baseline "A"'
        raise Mistake(token, f"`{measure.name}` needs a baseline", hint)
