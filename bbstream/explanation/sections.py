"""Writes the explanation. Each section has a function that yields its sentences."""

from collections.abc import Iterator

import numpy as np

from bbstream.bayes import Posterior, evaluate
from bbstream.explanation.alerts import describe_alert
from bbstream.explanation.usual import describe_learning
from bbstream.lang.measures import format_measure
from bbstream.lang.printer import format_condition, format_field, format_value, format_values
from bbstream.lang.priors import format_prior
from bbstream.runtime.gates.checks import CHECK_NAMES
from bbstream.spec.addresses import Address
from bbstream.spec.conditions import Condition, Field
from bbstream.spec.durations import format_duration
from bbstream.spec.formats import FORMATS
from bbstream.spec.measures import Measure
from bbstream.spec.model import RISE, AtEnd, Counts, EveryEvents, EveryInterval, OutcomeRule, Spec
from bbstream.spec.priors import BetaAtObjective, Prior
from bbstream.text import exact_percent, listed, percent, wrapped

_WIDTH = 100
_RANGE = Measure("interval", (("level", 0.9),))


def explain(spec: Spec) -> str:
    sections = {
        "What is counted": [*_events(spec), *_keys(spec), *_dependence(spec), *_over_time(spec)],
        **({"What is aimed at": describe_objectives(spec)} if spec.objective else {}),
        "What the prior believes": describe_priors(spec),
        "What is reported": [_cadence(spec), *_fields(spec)],
        **{f"Alert {alert.name}": describe_alert(spec, alert) for alert in spec.alerts},
        **({"Where it looks for the cause": _blame(spec)} if spec.blame else {}),
        **({"What the gate requires": _requirements(spec)} if spec.requirements else {}),
    }
    lines = [f"{spec.name}, revision {spec.revision}"]
    for title, sentences in sections.items():
        lines += ["", title]
        lines += (line for each in sentences for line in wrapped(each, _WIDTH, "  ", "    "))
    return "\n".join(lines)


def _events(spec: Spec) -> Iterator[str]:
    yield f"Events come from {_address(spec.source, 'the input that the command line names')}."
    yield from _transforms(spec)
    if spec.where:
        yield f"Only those count where {format_condition(spec.where)}."
    if spec.per and spec.trial:
        unit, trial = format_field(spec.per), format_condition(spec.trial)
        yield f"Each {unit} is one trial, from its first event where {trial}."
    if spec.outcomes:
        yield from _outcomes(spec)
    elif spec.rules:
        yield from _rule(spec, spec.rules[0], spec.within)
    else:
        yield "The outcome, 1 or 0, is a bare value, a table's only column, or the field value."
    if spec.trial:
        return
    if spec.counts_rises:
        yield "A counter's rise stands for that many events, with its labels as fields."
    elif spec.weight:
        yield f"Each stands for as many events as its {format_field(spec.weight)} says."
    if spec.per:
        yield f"Each {format_field(spec.per)} is one trial, and a success if any of its events is."
    yield "An event with no clear outcome is rejected, never counted as a failure."
    if len(spec.outcomes) > 1:
        yield "It still counts for the outcomes that can read it."


def _outcomes(spec: Spec) -> Iterator[str]:
    for outcome in spec.outcomes:
        others = ", for other keys" * (len(outcome.rules) > 1)
        for rule in outcome.rules:
            keys = f", for keys where {format_condition(rule.keys)}" if rule.keys else others
            sentences = " ".join(_rule(spec, rule, outcome.within))
            yield f"Outcome {format_value(outcome.name)}{keys}: {sentences}"


def _rule(spec: Spec, rule: OutcomeRule, within: int | None) -> Iterator[str]:
    if isinstance(test := rule.test, Counts):
        yield from _counts(test)
    elif spec.trial:
        yield from _unit_success(spec, test, within)
    elif isinstance(test, Field):
        yield f"The outcome, 1 or 0, is in the field {format_field(test)}."
    else:
        yield f"An event is a success if {format_condition(test)}, and a failure if not."
    if rule.where:
        yield f"Only the events where {format_condition(rule.where)} count for it."


def _transforms(spec: Spec) -> Iterator[str]:
    for each in spec.parses:
        what = f"The field {format_field(each.field)}" if each.field else "Each line or message"
        arguments = "".join(f" {format_value(text)}" for text in each.arguments)
        yield f"{what} is read as {FORMATS[each.format].summary}{':' * bool(arguments)}{arguments}."
    if spec.each:
        yield f"Each element of the list {format_field(spec.each)} is an event."
    for default in (each for each in spec.defaults if each.field != RISE):
        yield f"A missing or empty {format_field(default.field)} is {format_value(default.text)}."


def _counts(counts: Counts) -> Iterator[str]:
    part, trials = format_field(counts.part), format_field(counts.trials)
    what = "failures" if counts.is_failures else "successes"
    yield f"Each holds a number of {what}, in {part}, out of a number in {trials}."
    if counts.series is not None:
        series = " and ".join(["key", *map(format_field, counts.series)])
        yield f"These are counters, one pair for each {series}. Only their rises are counted."


def _unit_success(spec: Spec, success: Field | Condition, within: int | None) -> Iterator[str]:
    met = (
        f"{format_field(success)} is 1" if isinstance(success, Field) else format_condition(success)
    )
    when = ", no earlier than that" if spec.time or spec.within else ""
    yield f"It is a success if it has an event where {met}{when}."
    if within:
        wait = format_duration(within)
        yield f"That must come within {wait}, and the trial is counted only after that long."


def _keys(spec: Spec) -> Iterator[str]:
    if fields := spec.group_fields:
        yield f"There is one estimate for each {' and '.join(map(format_field, fields))}."
    if compare := spec.compare:
        arms = f"{format_values(compare.arms)} " if compare.arms else ""
        yield f"The values {arms}of {format_field(compare.field)} are compared as arms."
        if spec.split:
            shares = (f"{format_value(arm)} {percent(share)}" for arm, share in spec.split)
            yield f"Traffic is planned to be split {', '.join(shares)}."
        if compare.baseline is not None:
            yield f"The baseline is {format_value(compare.baseline)}."


def _dependence(spec: Spec) -> Iterator[str]:
    if strata := spec.stratify:
        fields = " and ".join(map(format_field, strata.fields))
        stratum = f"stretch of {format_duration(strata.every)}" if strata.every else fields
        yield (
            f"Arms are compared within each {stratum}, so a change in the split can't make a "
            "winner. Events count for nothing where some arm has none."
        )
        if spec.per:
            yield f"Each {format_field(spec.per)} belongs to the stretch of its first trial."
        if strata.fields:
            yield "A blank value is a stratum of its own."
    if spec.cluster:
        yield (
            f"Events with the same {format_field(spec.cluster)} are taken to be alike. The more "
            "they agree, the less they are worth, and the wider every interval is. Events with no "
            f"{format_field(spec.cluster)} are one cluster."
        )
    if strata or spec.cluster:
        yield "Measures read these effective counts, and `effective_n` gives their size."


def _blame(spec: Spec) -> Iterator[str]:
    fields = ", ".join(map(format_field, spec.blame))
    yield f"A page and the status page name the slices of {fields} whose rate has fallen."
    yield "That is advice: it is in no report, and is learnt afresh at each start."


def _over_time(spec: Spec) -> Iterator[str]:
    if window := spec.window:
        size, step, grace = map(format_duration, (window.size, window.step, window.grace))
        yield f"Each estimate covers a window of {size}, and a new window starts every {step}."
        if window.offset:
            yield f"Windows are counted from {format_duration(window.offset)} after the epoch."
        if spec.spans:
            spans = ", ".join(map(format_duration, spec.spans))
            yield f"With `over`, it covers a span that ends with the window: {spans}."
        for span in spec.usual_spans:
            yield from describe_learning(spec, span)
        yield f"On live input, a window waits {grace} for late events."
    elif spec.halflife:
        yield f"An event's weight halves every {format_duration(spec.halflife)}."
    else:
        yield "All events weigh the same, however old."
    if spec.is_timed:
        yield f"An event's time is its {format_field(spec.time.field) if spec.time else '$time'}."
    if spec.forget:
        yield f"A key is forgotten, with its alerts, after {format_duration(spec.forget)} of quiet."


def describe_objectives(spec: Spec) -> Iterator[str]:
    def aim(objective: float) -> str:
        events = _rounded(1 / (1 - objective))
        return f"{exact_percent(objective)}, which allows 1 failure in {events}"

    for each in spec.objectives_for:
        yield f"Where {format_condition(each.condition)}: {aim(each.value)} events."
    if spec.objective:
        yield f"{'For other keys: ' * bool(spec.objectives_for)}{aim(spec.objective)} events."
    yield "A burn rate of 1 spends exactly that, and one of 10 spends it 10 times as fast."


def describe_priors(spec: Spec) -> Iterator[str]:
    for each in spec.priors_for:
        yield f"Where {format_condition(each.condition)}:"
        yield from _prior(each.value, spec.objective)
    if spec.priors_for:
        yield "For other keys:"
    yield from _prior(spec.prior, spec.objective)
    priors = (spec.prior, *(each.value for each in spec.priors_for))
    if spec.objectives_for and any(BetaAtObjective in map(type, p.components) for p in priors):
        yield "For a key with an objective of its own, `mean=objective` moves with it."


def _prior(prior: Prior, objective: float | None) -> Iterator[str]:
    before = Posterior(prior, np.zeros(1), np.zeros(1), objective=objective)
    mean, worth = (evaluate(Measure(name), before)[0] for name in ("mean", "ess"))
    low, high = map(percent, evaluate(_RANGE, before)[0])
    yield format_prior(prior)
    yield f"The rate is about {percent(mean)}, and with 90% probability from {low} to {high}."
    if len(prior.components) == 1:
        yield f"This belief is worth {_events_of(worth)}: with fewer, it outweighs the data."
        return
    yield "It has no one strength: the data decide which of its parts counts."
    for weight, alpha, beta in before.components:
        yield (
            f"{percent(weight)} of it says about {percent(alpha / (alpha + beta))}, "
            f"worth {_events_of(alpha + beta)}."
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
        case None if spec.longest_span:
            when = "at each step, for the keys that have an event in any span"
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


def _requirements(spec: Spec) -> Iterator[str]:
    for each in spec.requirements:
        keys = f"Where {format_condition(each.keys)}" if each.keys else "For every key"
        yield f"{keys}: {format_condition(each.condition, spec.report)}."
    if spec.compare and spec.compare.baseline is not None:
        yield "The baseline is not judged."
    yield (
        "A run that has an end exits with 3 unless all of this holds, and survives the gate's "
        f"checks: {listed(map(str.title, CHECK_NAMES))}."
    )


def _address(address: Address | None, default: str) -> str:
    if address is None:
        return default
    if address.kind == "prometheus":
        url, *selectors = map(format_value, address.shown)
        return f"the Prometheus at {url}, as one for each rise of {' or '.join(selectors)}"
    names = format_values(address.shown)
    return f"the {address.traits.noun}{'s' if len(address.names) > 1 else ''} {names}"


def _rounded(events: float) -> str:
    return f"{events:,.0f}" if events >= 100 else f"{events:.3g}"


def _events_of(count: float) -> str:
    return f"{_rounded(count)} event" + "s" * (_rounded(count) != "1")
