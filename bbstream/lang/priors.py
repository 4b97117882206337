"""Reads a prior from its parse tree, and prints one as text."""

from fractions import Fraction

from lark import Token

from bbstream.lang import literals
from bbstream.lang.diagnostics import Mistake, missing_line, quoted, suggest
from bbstream.lang.syntax import Node, first_token
from bbstream.lang.syntax_errors import DECIMAL_COMMA
from bbstream.spec import limits
from bbstream.spec.model import Spec
from bbstream.spec.priors import Beta, BetaAtObjective, BetaInterval, Prior, error_budget

_Component = Beta | BetaInterval | BetaAtObjective

NAMED_PRIORS = {"uniform": Beta(1.0, 1.0), "jeffreys": Beta(0.5, 0.5)}
BETA_PARAMETERS = {
    "mean": "the rate that you expect; it goes with `strength`",
    "strength": "how many events the prior is worth",
    "low": "the lowest rate that you find likely; it goes with `high`",
    "high": "the highest rate that you find likely",
    "level": "how sure you are that the rate is from `low` to `high`",
}
_FORMS = "write Beta(2, 8), Beta(mean=20%, strength=10) or Beta(low=5%, high=40%, level=90%)"
_DEFAULT_LEVEL = 0.9
_WEIGHT_TOLERANCE = Fraction(1, 10**6)


def read_prior(node: Node, spec: Spec) -> Prior:
    """Read a prior. Only the objectives of `spec` are used, so `spec` may still be incomplete."""
    if node.data == "distribution":
        return Prior((1.0,), (_distribution(node, spec),))
    if len(node.children) > limits.COMPONENTS:
        extra = first_token(node.children[limits.COMPONENTS])
        message = f"a mixture has at most {limits.COMPONENTS} components"
        raise Mistake(extra, message, "merge those that are alike")
    weights, distributions = zip(*(part.children for part in node.children), strict=True)
    components = tuple(_distribution(each, spec) for each in distributions)
    return Prior(_weights(weights), components)


def need_objective(token: Token, spec: Spec) -> float:
    if spec.objective is None:
        raise missing_line(token, "this needs the spec's `objective`", "objective 99.9%")
    return spec.objective


def format_prior(prior: Prior) -> str:
    """Print a prior as the text that follows the keyword `prior`."""
    components = [_format_component(component) for component in prior.components]
    if len(components) == 1:
        return components[0]
    parts = zip(map(_format_number, prior.weights), components, strict=True)
    return "mix " + " + ".join(f"{weight} {component}" for weight, component in parts)


def _weights(tokens: tuple[Token, ...]) -> tuple[float, ...]:
    weights = [literals.number(token) for token in tokens]
    for token, weight in zip(tokens, weights, strict=True):
        if weight <= 0:
            raise Mistake(token, f"a weight must be above 0, not {token}", "drop the component")
    total = sum(weights, Fraction())
    if abs(total - 1) > _WEIGHT_TOLERANCE:
        scaled = ", ".join(f"{float(weight / total):.7g}" for weight in weights)
        message = f"the weights sum to {float(total):.10g}, not 1"
        raise Mistake(tokens[0], message, f"in the same proportions they are {scaled}")
    # Weights that sum to 1 as nearly as floats can are not scaled, so that a printed prior parses
    # back equal.
    divisor = 1 if abs(total - 1) < 1e-15 else total
    return tuple(float(weight / divisor) for weight in weights)


def _distribution(node: Node, spec: Spec) -> _Component:
    name, *shapes = node.children
    if name.lower() == "beta":
        return _beta(name, [shape.children for shape in shapes], spec)
    if name.lower() == "mix":
        raise Mistake(name, "a mixture can't stand here", "list all components in one `mix`")
    if name.lower() not in NAMED_PRIORS:
        hint = suggest(name, ["Beta", *NAMED_PRIORS, "mix"])
        raise Mistake(name, f"unknown distribution {quoted(name)}", hint)
    if shapes:
        raise Mistake(name, f"{quoted(name)} takes no parameters", _FORMS)
    return NAMED_PRIORS[name.lower()]


def _beta(name: Token, shapes: list[list[Token]], spec: Spec) -> _Component:
    plain = [shape[0] for shape in shapes if len(shape) == 1]
    if len(plain) == len(shapes) == 2:
        return Beta(*(_shape(token, literals.number(token)) for token in plain))
    if plain and len(shapes) > 2:
        message = f"Beta takes 2 shapes, but this has {len(shapes)}"
        raise Mistake(plain[-1], message, f"{DECIMAL_COMMA}; {_FORMS}")
    given = {} if plain else _parameters(shapes)
    if given.keys() == {"mean", "strength"}:
        return _from_mean(given["mean"], given["strength"], spec)
    if given.keys() - {"level"} == {"low", "high"}:
        return _from_interval(given["low"], given["high"], given.get("level"))
    raise Mistake(name, "these parameters don't make a Beta", _FORMS)


def _parameters(shapes: list[list[Token]]) -> dict[str, Token]:
    given = {}
    for name, value in shapes:
        if name.lower() not in BETA_PARAMETERS:
            hint = suggest(name, BETA_PARAMETERS, _FORMS)
            raise Mistake(name, f"Beta has no parameter {quoted(name)}", hint)
        if name.lower() in given:
            raise Mistake(name, f"{quoted(name)} is given twice", "remove one")
        if value.type == "OBJECTIVE" and name.lower() != "mean":
            raise Mistake(value, "only the mean can be `objective`", "write a number")
        given[name.lower()] = value
    return given


def _from_mean(mean: Token, strength: Token, spec: Spec) -> Beta | BetaAtObjective:
    events = literals.number(strength)
    if events <= 0:
        hint = "the strength is how many events the prior is worth"
        raise Mistake(strength, f"the strength must be above 0, not {strength}", hint)

    def at(share: Fraction) -> Beta:
        return Beta(_shape(strength, share * events), _shape(strength, (1 - share) * events))

    if mean.type != "OBJECTIVE":
        return at(literals.proportion(mean, "the mean"))
    for objective in (need_objective(mean, spec), *(each.value for each in spec.objectives_for)):
        at(1 - error_budget(objective))  # refuses shapes that are out of range
    return BetaAtObjective(float(events))


def _from_interval(low: Token, high: Token, level: Token | None) -> BetaInterval:
    interval = BetaInterval(
        float(literals.proportion(low, "low")),
        float(literals.proportion(high, "high")),
        float(literals.proportion(level, "the level")) if level else _DEFAULT_LEVEL,
    )
    if interval.low >= interval.high:
        raise Mistake(high, f"high must be above low, which is {low}", _FORMS)
    return interval


def _shape(token: Token, value: Fraction) -> float:
    smallest, largest = limits.SHAPES
    if not smallest <= float(value) <= largest:
        message = f"a Beta's shape must be from {smallest:g} to {largest:g}, not {float(value):g}"
        raise Mistake(token, message, "Beta(1, 1) is flat, and larger shapes are surer")
    return float(value)


def _format_component(component: _Component) -> str:
    if isinstance(component, BetaAtObjective):
        return f"Beta(mean=objective, strength={_format_number(component.strength)})"
    if isinstance(component, Beta):
        return f"Beta({_format_number(component.alpha)}, {_format_number(component.beta)})"
    return f"Beta(low={component.low}, high={component.high}, level={component.level})"


def _format_number(value: float) -> str:
    return repr(float(value)).removesuffix(".0")
