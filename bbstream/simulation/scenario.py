"""The traffic to simulate, and how the command line describes it. Times count from its start."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bbstream.errors import UsageError
from bbstream.events.values import composed
from bbstream.lang import parse_duration, parse_share
from bbstream.spec import limits
from bbstream.spec.durations import UNITS, format_duration
from bbstream.spec.model import Spec

_OTHER_KEY = "simulated"  # for a key field that was given no value
_MOST_STEPS = 10**7


class Phase(NamedTuple):
    start: int
    rates: tuple[float, ...]  # one for each arm


@dataclass(frozen=True, kw_only=True)
class Scenario:
    duration: int
    step: int
    phases: tuple[Phase, ...]
    traffic: tuple[float, ...]  # trials a microsecond, for each arm
    arms: tuple[str, ...] = ()  # none without `compare`, which then counts as one arm
    key: tuple[str, ...] = ()  # a value for each `by` field
    burstiness: float = 0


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
    key: Sequence[str] = (),
) -> Scenario:
    """Raises `UsageError`, naming the option that is wrong."""
    step = _step(spec, every, duration)
    first = _by_arm("--rate", rates, parse_share)
    later = _by_arm("--then", then, parse_share)
    flows = _by_arm("--traffic", traffic, _parse_traffic)
    arms = _arms(spec, [arm for given in (first, later, flows) for arm in given if arm is not None])
    phases = [Phase(0, _for_each("--rate", first, arms))]
    if bool(then) != (at is not None):
        raise UsageError("--then and --at go together, as in: --then 90% --at 6h")
    if at is not None:
        if at >= duration:
            raise UsageError("--at must be shorter than --for, or the change never comes.")
        phases.append(
            Phase(at, _for_each("--then", later if None in later else first | later, arms))
        )
    if max(flows.values()) * duration > limits.COUNT:
        raise UsageError(f"--traffic makes more than {limits.COUNT:.0e} trials a run, the limit.")
    if burstiness >= 1:
        raise UsageError("--burstiness is a correlation under 1, such as 0.1.")
    return Scenario(
        duration=duration,
        step=step,
        phases=tuple(phases),
        traffic=_for_each("--traffic", flows, arms),
        arms=arms,
        key=_key(spec, key),
        burstiness=burstiness,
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


def _parse_traffic(text: str) -> float:
    amount, slash, period = text.partition("/")
    if slash and re.fullmatch(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", amount):
        length = UNITS.get(period.lower()) or parse_duration(period)
        if length and math.isfinite(float(amount)):
            return float(amount) / length
    raise UsageError(f"`{text}` is not a number of trials in a time. Write 30/m or 1000/1d.")


def _by_arm(
    option: str, texts: Sequence[str], parse: Callable[[str], float]
) -> dict[str | None, float]:
    """A value with no name is under None, and serves the arms that have none of their own."""
    values: dict[str | None, float] = {}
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


def _for_each(
    option: str, values: dict[str | None, float], arms: Sequence[str]
) -> tuple[float, ...]:
    for arm in (arm for arm in arms if arm not in values and None not in values):
        raise UsageError(f"{option} has no value for the arm {arm}. Add {option} {arm}=…")
    return tuple(values[arm if arm in values else None] for arm in arms) or (values[None],)


def _key(spec: Spec, texts: Sequence[str]) -> tuple[str, ...]:
    names, values = [field.name for field in spec.by], {}
    for name, sign, value in (composed(text).partition("=") for text in texts):
        if not sign or name not in names:
            known = f"FIELD is one of {', '.join(names)}" if names else "the spec has no `by`"
            raise UsageError(f"--key takes FIELD=VALUE, and {known}.")
        if name in values:
            raise UsageError(f"--key is given twice for {name}.")
        values[name] = value
    return tuple(values.get(name, _OTHER_KEY) for name in names)
