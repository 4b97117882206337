"""One function for each section of the explanation, each yielding its sentences."""

import math
import textwrap
from collections.abc import Iterator

import numpy as np

from bbstream.bayes import Posterior, evaluate
from bbstream.explanation.alerts import describe_alert
from bbstream.lang.literals import format_duration
from bbstream.lang.measures import format_measure
from bbstream.lang.printer import format_condition, format_field, format_value
from bbstream.lang.priors import format_prior
from bbstream.spec.addresses import Address
from bbstream.spec.conditions import Field
from bbstream.spec.measures import Measure
from bbstream.spec.model import AtEnd, EveryEvents, EveryInterval, Spec
from bbstream.spec.priors import Prior

_WIDTH = 100
_RANGE = Measure("interval", (("level", 0.9),))


def explain(spec: Spec) -> str:
    sections = {
        "What is counted": [*_events(spec), *_keys(spec), *_memory(spec)],
        "What the prior believes": _prior(spec.prior),
        "What is reported": [_cadence(spec), *_fields(spec)],
        **{f"Alert {alert.name}": describe_alert(spec, alert) for alert in spec.alerts},
    }
    lines = [f"{spec.name}, revision {spec.revision}"]
    for title, sentences in sections.items():
        lines += ["", title, *map(_wrapped, sentences)]
    return "\n".join(lines)


def _wrapped(sentence: str) -> str:
    return textwrap.fill(
        sentence,
        _WIDTH,
        break_on_hyphens=False,
        break_long_words=False,
        initial_indent="  ",
        subsequent_indent="    ",
    )


def _events(spec: Spec) -> Iterator[str]:
    yield f"Events come from {_address(spec.source, 'the input that the command line names')}."
    if spec.where:
        yield f"Only those count where {format_condition(spec.where)}."
    if spec.counts:
        successes, trials = format_field(spec.counts.successes), format_field(spec.counts.trials)
        yield f"Each holds a number of successes, in {successes}, out of a number in {trials}."
    elif isinstance(spec.success, Field):
        yield f"The outcome, 1 or 0, is in the field {format_field(spec.success)}."
    elif spec.success:
        yield f"An event is a success if {format_condition(spec.success)}, and a failure if not."
    else:
        yield "The outcome, 1 or 0, is a bare value, a table's only column, or the field value."
    yield "An event with no clear outcome is rejected, never counted as a failure."


def _keys(spec: Spec) -> Iterator[str]:
    if spec.by:
        yield f"There is one estimate for each {' and '.join(map(format_field, spec.by))}."
    if compare := spec.compare:
        arms = f"{', '.join(map(format_value, compare.arms))} " if compare.arms else ""
        yield f"The values {arms}of {format_field(compare.field)} are compared as arms."
        if compare.baseline is not None:
            yield f"The baseline is {format_value(compare.baseline)}."


def _memory(spec: Spec) -> Iterator[str]:
    if window := spec.window:
        size, step, grace = map(format_duration, (window.size, window.step, window.grace))
        yield f"Each estimate covers a window of {size}, and a new window starts every {step}."
        yield f"On live input, a window waits {grace} for late events."
    elif spec.halflife:
        yield f"An event's weight halves every {format_duration(spec.halflife)}."
    else:
        yield "All events weigh the same, however old."
        return
    yield f"An event's time is its {format_field(spec.time.field) if spec.time else '$time'}."


def _prior(prior: Prior) -> Iterator[str]:
    before = Posterior(prior, np.zeros(1), np.zeros(1))
    mean, worth = (evaluate(Measure(name), before)[0] for name in ("mean", "ess"))
    low, high = map(_percent, evaluate(_RANGE, before)[0])
    yield format_prior(prior)
    yield f"The rate is about {_percent(mean)}, and with 90% probability from {low} to {high}."
    if len(prior.components) == 1:
        yield f"This belief is worth {_rounded(worth)} events: with fewer, it outweighs the data."
        return
    yield "It has no one strength: the data decide which of its parts counts."
    for weight, alpha, beta in before.components:
        yield (
            f"{_percent(weight)} of it says about {_percent(alpha / (alpha + beta))}, "
            f"worth {_rounded(alpha + beta)} events."
        )


def _cadence(spec: Spec) -> str:
    match spec.emit:
        case EveryEvents(1):
            when = "after every event"
        case EveryEvents(count):
            when = f"after every {count:,} events of a key"
        case EveryInterval(duration):
            when = f"every {format_duration(duration)}, for the keys that changed"
        case AtEnd():
            when = "when the input ends"
        case None if spec.window:
            when = "as each window closes"
        case None:
            when = "at the end of a file, or about once a second on live input"
    return f"Reports go to {_address(spec.to, 'standard output')} {when}."


def _fields(spec: Spec) -> Iterator[str]:
    yield "n, successes, failures: the counts" + (", faded by age" if spec.halflife else "")
    for field in spec.report:
        measure = format_measure(field.measure)
        label = measure if measure.split()[0] == field.name else f"{measure} as {field.name}"
        yield f"{label}: {field.measure.definition.summary}"


def _address(address: Address | None, default: str) -> str:
    if address is None:
        return default
    names = ", ".join(map(format_value, address.names))
    return f"the {address.traits.noun}{'s' if len(address.names) > 1 else ''} {names}"


def _percent(rate: float) -> str:
    """With enough digits to tell 99.99% from 100%."""
    nines = -math.floor(math.log10(1 - rate)) if 0.9 < rate < 1 else 0
    return f"{100 * rate:.{max(3, min(nines + 1, 15))}g}%"


def _rounded(events: float) -> str:
    return f"{events:,.0f}" if events >= 100 else f"{events:.3g}"
