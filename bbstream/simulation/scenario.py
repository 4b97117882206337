"""The traffic to simulate, and how the command line describes it. Times count from its start."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from bbstream.errors import UsageError
from bbstream.events.values import composed
from bbstream.lang import parse_duration, parse_share
from bbstream.spec import limits
from bbstream.spec.durations import UNITS, format_duration
from bbstream.spec.model import OUTCOME, Spec

_OTHER_KEY = "simulated"  # the value of a `by` field for which the user gave none
_MOST_STEPS = 10**7
_Values = dict[str | None, float]  # an option's NAME=VALUE pairs. A bare VALUE is under None


class Phase(NamedTuple):
    start: int
    rates: tuple[float, ...]  # one for each of `Scenario.keys`


@dataclass(frozen=True, kw_only=True)
class Scenario:
    duration: int
    step: int
    phases: tuple[Phase, ...]
    traffic: tuple[float, ...]  # trials a microsecond, for each of `keys`
    arms: tuple[str, ...] = ()  # empty without `compare`, when all traffic counts as one arm
    key: tuple[str, ...] = ()  # a value for each `by` field
    outcomes: tuple[str, ...] = ()  # empty unless the spec names its outcomes
    burstiness: float = 0
    drift: tuple[float, ...] = ()  # each key's final rate, if rates change steadily during the run
    ramp: tuple[float, ...] = ()  # each key's final traffic, if it changes steadily during the run
    users: int = 0  # how many users each of `keys` has, or 0 if no user comes twice
    likeness: float = 0  # the correlation between the trials of one user
    past: int = 0  # the length of history simulated before time 0, at the first rates and traffic

    @property
    def keys(self) -> list[tuple[str, ...]]:
        """The keys of one run: every arm of every outcome."""
        return [(*self.key, *rest) for rest in _endings(self.outcomes, self.arms)]


def read_scenario(
    spec: Spec,
    *,
    rates: Sequence[str],
    traffic: Sequence[str],
    duration: int,
    then: Sequence[str] = (),
    at: int | None = None,
    every: int | None = None,
    burstiness: float = 0,
    drift: Sequence[str] = (),
    ramp: Sequence[str] = (),
    users: int | None = None,
    likeness: float | None = None,
    past: int | None = None,
    key: Sequence[str] = (),
) -> Scenario:
    """Reads the options of `bbstream simulate`. A `UsageError` names the one that is wrong."""
    step = _step(spec, every, duration)
    first = _by_name("--rate", rates, parse_share)
    later = _by_name("--then", then, parse_share)
    flows = _by_name("--traffic", traffic, _parse_traffic)
    last_rates = _by_name("--drift", drift, parse_share)
    last_flows = _by_name("--ramp", ramp, _parse_traffic)
    chosen, all_outcomes = _key(spec, key), [outcome.name for outcome in spec.outcomes]
    outcomes = tuple(name for name in all_outcomes if chosen.get(OUTCOME.name, name) == name)
    if all_outcomes and not outcomes:
        raise UsageError(
            f"--key names no outcome of the spec, which has {', '.join(all_outcomes)}."
        )
    names = [name for name in first | later | flows | last_rates | last_flows if name is not None]
    arms = _arms(spec, [arm for name in names if (arm := _arm_in(name, all_outcomes)) is not None])
    endings = _endings(outcomes, arms)
    phases = [Phase(0, tuple(_value("--rate", first, each) for each in endings))]
    if bool(then) != (at is not None):
        raise UsageError("--then and --at go together, as in: --then 90% --at 6h")
    if at is not None:
        if at >= duration:
            raise UsageError("--at must be shorter than --for, or the change never comes.")
        phases.append(Phase(at, _changed("--then", first, later, endings)))
    if then and drift:
        raise UsageError(
            "The rate changes at once with --then, or steadily with --drift. Give one."
        )
    past = _past(spec, past, step)
    if max((*flows.values(), *last_flows.values())) * (past + duration) > limits.COUNT:
        raise UsageError(f"--traffic makes more than {limits.COUNT:.0e} trials a run, the limit.")
    if burstiness >= 1:
        raise UsageError("--burstiness is a correlation under 1, such as 0.1.")
    _check_users(spec, users, likeness)
    return Scenario(
        duration=duration,
        step=step,
        phases=tuple(phases),
        traffic=tuple(_value("--traffic", flows, each) for each in endings),
        arms=arms,
        key=tuple(chosen.get(field.name, _OTHER_KEY) for field in spec.by),
        outcomes=outcomes,
        burstiness=burstiness,
        drift=_changed("--drift", first, last_rates, endings),
        ramp=_changed("--ramp", flows, last_flows, endings),
        users=users or 0,
        likeness=likeness or 0,
        past=past,
    )


def _step(spec: Spec, every: int | None, duration: int) -> int:
    if duration == 0 or every == 0:
        raise UsageError(f"{'--every' if duration else '--for'} must be longer than 0.")
    if spec.window and every:
        step = format_duration(spec.window.step)
        raise UsageError(f"--every is for a spec with no `window`. This one looks every {step}.")
    length = spec.window.step if spec.window else every or UNITS["d"]
    if duration > length * _MOST_STEPS:
        steps = f"{_MOST_STEPS:,} steps of {format_duration(length)}"
        raise UsageError(f"--for is more than {steps}, the limit.")
    return length


def _past(spec: Spec, past: int | None, step: int) -> int:
    """The length of the past in whole steps. By default it is all that `usual` can learn from."""
    if past and not spec.window:
        raise UsageError("--past is for a spec with `window`. In this one it would stay counted.")
    steps = math.ceil((max(spec.usual_spans, default=0) if past is None else past) / step)
    if steps > _MOST_STEPS:
        raise UsageError(f"--past is more than {_MOST_STEPS:,} steps, the limit.")
    return steps * step


def _check_users(spec: Spec, users: int | None, likeness: float | None) -> None:
    if (users is None) != (likeness is None):
        raise UsageError("--users and --likeness go together, as in: --users 200 --likeness 0.1")
    if users and spec.per and spec.cluster in (None, spec.per):
        raise UsageError("Under `per` a user counts once, however often they come. Omit --users.")


def _parse_traffic(text: str) -> float:
    amount, slash, period = text.partition("/")
    if slash and re.fullmatch(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", amount):
        length = UNITS.get(period.lower()) or parse_duration(period)
        if length and math.isfinite(float(amount)):
            return float(amount) / length
    raise UsageError(f"`{text}` is not a number of trials in a time. Write 30/m or 1000/1d.")


def _by_name(option: str, texts: Sequence[str], parse: Callable[[str], float]) -> _Values:
    """Reads each [NAME=]VALUE."""
    values: _Values = {}
    for name, sign, text in (composed(text).rpartition("=") for text in texts):
        arm = name if sign else None
        if arm in values:
            raise UsageError(f"{option} is given twice{f' for {arm}' if sign else ''}.")
        try:
            values[arm] = parse(text)
        except UsageError as error:
            raise UsageError(f"{option}: {error}") from None
    return values


def _arms(spec: Spec, named: list[str]) -> tuple[str, ...]:
    compare = spec.compare
    if compare is None:
        if named and spec.outcomes:
            raise UsageError(f"The spec has no outcome {named[0]}.")
        if named:
            raise UsageError(f"The spec has no `compare`, so there is no arm {named[0]}.")
        return ()
    if compare.arms:
        for arm in (arm for arm in named if arm not in compare.arms):
            raise UsageError(f"There is no arm {arm}. The spec lists {', '.join(compare.arms)}.")
        return tuple(dict.fromkeys(compare.arms))
    arms = tuple(sorted({*named, *([] if compare.baseline is None else [compare.baseline])}))
    if len(arms) < 2:
        raise UsageError("The spec lists no arms, so name them, as in: --rate A=4% --rate B=5%")
    return arms


def _arm_in(name: str, outcomes: Sequence[str]) -> str | None:
    """The arm in a value's name, if any. The name is ARM, OUTCOME or OUTCOME.ARM."""
    if name in outcomes:
        return None
    prefixed = (name.removeprefix(f"{each}.") for each in outcomes if name.startswith(f"{each}."))
    return next(prefixed, name)


def _endings(outcomes: Sequence[str], arms: Sequence[str]) -> list[tuple[str, ...]]:
    """The last fields of each key: its outcome and its arm, as far as the spec has them."""
    return list(product(*filter(None, (outcomes, arms))))


def _value(option: str, values: _Values, ending: tuple[str, ...]) -> float:
    """A key takes the value with the most particular name: OUTCOME.ARM, ARM, OUTCOME or none."""
    for name in (".".join(ending), *reversed(ending), None):
        if name in values:
            return values[name]
    raise UsageError(f"{option} has no value for {'.'.join(ending)}. Add {option} {ending[-1]}=…")


def _changed(
    option: str, before: _Values, after: _Values, endings: Sequence[tuple[str, ...]]
) -> tuple[float, ...]:
    """Each key's value from `after`, or else from `before`. Returns () if `after` is empty."""
    if not after:
        return ()
    return tuple(_value(option, {None: _value(option, before, e)} | after, e) for e in endings)


def _key(spec: Spec, texts: Sequence[str]) -> dict[str, str]:
    names, values = [field.name for field in spec.group_fields], {}
    for name, sign, value in (composed(text).partition("=") for text in texts):
        if not sign or name not in names:
            known = f"FIELD is one of {', '.join(names)}" if names else "the spec has no `by`"
            raise UsageError(f"--key takes FIELD=VALUE, and {known}.")
        if name in values:
            raise UsageError(f"--key is given twice for {name}.")
        values[name] = value
    return values
