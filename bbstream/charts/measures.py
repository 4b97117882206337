"""The measures that pictures show, with the spec's own settings where it reports them."""

from bbstream.bayes import Posterior, PosteriorSet, evaluate
from bbstream.bayes.arrays import Floats
from bbstream.spec.measures import Argument, Measure
from bbstream.spec.model import Spec


def compute(name: str, posterior: Posterior | PosteriorSet, **arguments: Argument) -> Floats:
    return evaluate(Measure(name, tuple(arguments.items())), posterior)


def level_of(spec: Spec, measures: tuple[str, ...] = ("interval", "hdi")) -> float:
    return _setting(spec, "level", measures, default=0.95)


def horizon_of(spec: Spec) -> int:
    return int(_setting(spec, "M", ("predictive", "plugin"), default=10))


def _setting(spec: Spec, parameter: str, measures: tuple[str, ...], default: float) -> float:
    for item in spec.report:
        value = dict(item.measure.arguments).get(parameter)
        if item.measure.name in measures and isinstance(value, int | float):
            return value
    return default
