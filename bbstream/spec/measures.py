"""The table of measures. Checking, suggestions, schemas and the reference all follow from it."""

import math
from dataclasses import dataclass
from enum import Enum, auto

from bbstream.spec.priors import Prior

Argument = int | float | str | Prior

OBJECTIVE = "objective"  # the threshold in `P(rate < objective)`: each key's own objective


@dataclass(frozen=True)
class Measure:
    """A measure such as `interval`, with a value for each parameter in the order of `MEASURES`."""

    name: str
    arguments: tuple[tuple[str, Argument], ...] = ()
    span: int | None = None  # the duration after `over`

    @property
    def definition(self) -> "Definition":
        return MEASURES[self.name]


class Shape(Enum):
    """What a measure's value looks like in a report."""

    NUMBER = auto()
    INTERVAL = auto()  # [low, high]
    DISTRIBUTION = auto()  # [P(0), …, P(M)]
    COMPONENTS = auto()  # [{"weight", "alpha", "beta"}, …]
    REGION = auto()  # [[low, high], …]
    ESTIMATE = auto()  # {"median", "low", "high"}
    CHANGE = auto()  # {"p", "at", "before", "after"}, where `at` is a time
    USUAL = auto()  # {"mean", "low", "high", "p"}


# The named parts of a value, in the order they are stored.
PARTS = {
    Shape.INTERVAL: ("low", "high"),
    Shape.ESTIMATE: ("median", "low", "high"),
    Shape.CHANGE: ("p", "at", "before", "after"),
    Shape.USUAL: ("mean", "low", "high", "p"),
}
COMPONENT_PARTS = ("weight", "alpha", "beta")


class ParameterKind(Enum):
    TRIALS = auto()  # a whole number from 1 up to a limit
    COUNT = auto()  # a whole number like TRIALS, but with a far higher limit
    LEVEL = auto()  # strictly between 0 and 1
    RATE = auto()  # from 0 to 1
    DIFFERENCE = auto()  # from -1 to 1
    ESTIMATOR = auto()  # "map", "mle" or a rate
    MULTIPLE = auto()  # 0 or more
    SIDE = auto()  # "<" or ">"
    PRIOR = auto()


class Needs(Enum):
    NOTHING = auto()
    ARMS = auto()
    BASELINE = auto()
    OBJECTIVE = auto()
    STEPS = auto()  # the measure needs a span, and separate counts for each step in that span
    PAST = auto()  # the measure needs a span of earlier windows, to learn the key's usual rate


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: ParameterKind
    default: Argument | None = None
    mirror: str | None = None  # a second name that flips the direction: `below` for `above`

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, self.mirror) if self.mirror else (self.name,)


@dataclass(frozen=True)
class Definition:
    summary: str
    shape: Shape = Shape.NUMBER
    parameters: tuple[Parameter, ...] = ()
    needs: Needs = Needs.NOTHING
    bounds: tuple[float, float] = (0, 1)  # the range of each number in the value
    # If true, a name in a condition that fits both this measure and a key field means the field.
    # Newly added measures set this, so that older specs with such a field keep their meaning.
    yields_to_key: bool = False
    allows_decay: bool = True


_LOG = (-math.inf, 0)
_LEVEL = Parameter("level", ParameterKind.LEVEL, 0.95)
_TRIALS = Parameter("M", ParameterKind.TRIALS, 1)

MEASURES = {
    "mean": Definition("the expected rate"),
    "variance": Definition("the variance of the rate", bounds=(0, 0.25)),
    "se": Definition("the standard deviation of the rate", bounds=(0, 0.5)),
    "map": Definition("the most probable rate"),
    "mle": Definition("successes over trials, with no prior"),
    "mle_se": Definition("the standard error of the mle", bounds=(0, math.inf)),
    "posterior": Definition("the weight and shapes of each component", Shape.COMPONENTS),
    "ess": Definition("how many events the posterior is worth", bounds=(0, math.inf)),
    "effective_n": Definition(
        "how many independent events the counts are worth",
        bounds=(0, math.inf),
        yields_to_key=True,
    ),
    "shrinkage": Definition("the prior's share of the mean"),
    "predictive": Definition(
        "the chance of 0 to M successes in the next M events", Shape.DISTRIBUTION, (_TRIALS,)
    ),
    "plugin": Definition(
        "the chance of 0 to M successes if a point estimate were the true rate",
        Shape.DISTRIBUTION,
        (_TRIALS, Parameter("at", ParameterKind.ESTIMATOR, "map")),
    ),
    "forecast": Definition(
        "the chance that, after n trials, the rate will surely be on that side of a threshold",
        parameters=(
            Parameter("n", ParameterKind.COUNT),
            Parameter("above", ParameterKind.RATE, mirror="below"),
            Parameter("level", ParameterKind.LEVEL, 0.9),
        ),
        yields_to_key=True,
    ),
    "evidence": Definition("how probable these counts were under the prior"),
    "log_evidence": Definition("the logarithm of the evidence", bounds=_LOG),
    "log_evidence_sequence": Definition(
        "the log evidence of these outcomes in this order", bounds=_LOG
    ),
    "log_likelihood": Definition(
        "the log probability of these counts at a fixed rate",
        parameters=(Parameter("rate", ParameterKind.RATE, 0.5),),
        bounds=_LOG,
    ),
    "log_bayes_factor": Definition(
        "the log evidence minus that under another prior",
        parameters=(Parameter("against", ParameterKind.PRIOR),),
        bounds=(-math.inf, math.inf),
    ),
    "median": Definition("the rate that is as likely too high as too low"),
    "quantile": Definition(
        "the value that the rate is under with probability p",
        parameters=(Parameter("p", ParameterKind.LEVEL),),
    ),
    "interval": Definition("the equal-tailed range of the rate", Shape.INTERVAL, (_LEVEL,)),
    "p": Definition(
        "the probability that the rate is on that side of a threshold",
        parameters=(
            Parameter("side", ParameterKind.SIDE),
            Parameter("threshold", ParameterKind.RATE),
        ),
    ),
    "density": Definition(
        "the posterior's density at a rate",
        parameters=(Parameter("at", ParameterKind.RATE),),
        bounds=(0, math.inf),
        yields_to_key=True,
    ),
    "hdi": Definition("the ranges that hold the most probable rates", Shape.REGION, (_LEVEL,)),
    "anytime": Definition(
        "a range of the rate that stays valid however often you look",
        Shape.INTERVAL,
        (_LEVEL,),
        allows_decay=False,
    ),
    "p_best": Definition("the probability that this arm has the highest rate", needs=Needs.ARMS),
    "expected_loss": Definition("the rate given up by choosing this arm", needs=Needs.ARMS),
    "p_beats_baseline": Definition(
        "the probability that this arm's rate exceeds the baseline's by more than the margin",
        parameters=(Parameter("margin", ParameterKind.DIFFERENCE, 0.0),),
        needs=Needs.BASELINE,
    ),
    "lift": Definition(
        "this arm's rate relative to the baseline's, minus 1",
        Shape.ESTIMATE,
        (_LEVEL,),
        Needs.BASELINE,
        bounds=(-1, math.inf),
    ),
    "difference": Definition(
        "this arm's rate minus the baseline's",
        Shape.ESTIMATE,
        (_LEVEL,),
        Needs.BASELINE,
        bounds=(-1, 1),
        yields_to_key=True,
    ),
    "anytime_difference": Definition(
        "a range of this arm's rate minus the baseline's that stays valid however often you look",
        Shape.INTERVAL,
        (_LEVEL,),
        Needs.BASELINE,
        bounds=(-1, 1),
        yields_to_key=True,
        allows_decay=False,
    ),
    "srm": Definition(
        "a p-value for traffic being split as planned, valid however often you look",
        needs=Needs.ARMS,
        yields_to_key=True,
        allows_decay=False,
    ),
    "burn": Definition(
        "how many times faster than the objective allows the error budget is being spent",
        needs=Needs.OBJECTIVE,
        bounds=(0, math.inf),
        yields_to_key=True,
    ),
    "P(burn)": Definition(
        "the probability that the burn rate is on that side of a threshold",
        parameters=(
            Parameter("side", ParameterKind.SIDE),
            Parameter("threshold", ParameterKind.MULTIPLE),
        ),
        needs=Needs.OBJECTIVE,
    ),
    "budget_left": Definition(
        "the share of the allowed failures that is unspent",
        needs=Needs.OBJECTIVE,
        bounds=(-math.inf, 1),
        yields_to_key=True,
    ),
    "change": Definition(
        "whether the rate changed within the span, when, and from what to what",
        Shape.CHANGE,
        needs=Needs.STEPS,
        yields_to_key=True,
    ),
    "usual": Definition(
        "the rate and range that are usual for this key, and the chance of a window this low",
        Shape.USUAL,
        needs=Needs.PAST,
        yields_to_key=True,
    ),
}

# Maps the word in `P(rate < x)` or `P(burn > x)` to the name of that measure in `MEASURES`.
TAILS = {"rate": "p", "burn": "P(burn)"}
