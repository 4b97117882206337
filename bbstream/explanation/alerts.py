"""Describes an alert, and asks the engine how many straight failures or successes would fire it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from bbstream.engine import KeyCounts, ReportBatch
from bbstream.explanation.builtins import describe_burning, describe_silence
from bbstream.explanation.usual import describe_departure
from bbstream.lang.printer import format_condition, format_value, format_when
from bbstream.spec.builtins import BUILTINS, GONE_QUIET
from bbstream.spec.conditions import Condition, Count, Field, Reading, quantities, subjects
from bbstream.spec.durations import format_duration
from bbstream.spec.measures import Needs
from bbstream.spec.model import Alert, Spec

_LONGEST_RUN = 10**12
# The streak lengths to try: all up to 1,000, then 3% apart. `_shortest_run` searches the gaps.
_RUNS = [*range(1, 1000), *np.geomspace(1000, _LONGEST_RUN, 700).astype(int).tolist()]
_NARROWING = 64
_INFLUENCES = {
    **dict.fromkeys((Needs.ARMS, Needs.BASELINE), "the other arms"),
    Needs.STEPS: "when the events come",
    Needs.PAST: "the key's earlier windows",
}


def describe_alert(spec: Spec, alert: Alert) -> Iterator[str]:
    if not alert.builtin:
        yield from _describe_condition(spec, alert)
        return
    assert spec.window
    yield f"Its condition is `{format_when(alert, spec.report)}`."
    yield BUILTINS[alert.builtin].summary
    if alert.builtin == GONE_QUIET:
        yield from describe_silence(spec.window.step)
    else:
        if alert.usual_over:
            yield from describe_departure(spec, alert.builtin, alert.usual_over)
        else:
            yield from describe_burning(spec, alert.builtin)
        yield "Silence doesn't end it, and the spec's prior plays no part."
    yield from _pairs(alert)


def _pairs(alert: Alert) -> Iterator[str]:
    for name, pairs in (("labels", alert.labels), ("annotations", alert.annotations)):
        if pairs:
            yield f"Its {name} are {', '.join(f'{k}={format_value(v)}' for k, v in pairs)}."


def _describe_condition(spec: Spec, alert: Alert) -> Iterator[str]:
    assert alert.condition
    streak = f", in {alert.reports:,} reports in a row" if alert.reports > 1 else ""
    yield f"Fires when {format_condition(alert.condition, spec.report)}{streak}."
    if alert.until:
        until = format_condition(alert.until, spec.report)
        yield f"It then keeps firing, through silence too, until {until}."
    yield from _pairs(alert)
    if other := _other_influence(alert.condition):
        yield f"That depends on {other}, so no number of events settles it. A `test` can."
    else:
        yield from _thresholds(replace(spec, priors_for=(), objectives_for=()), alert)
        if spec.priors_for or spec.objectives_for:
            yield "Those figures are for a key with no prior or objective of its own."
    window = spec.window
    if window and 1 < alert.reports <= (overlap := math.ceil(window.size / window.step)):
        yield (
            f"Warning: one bad {format_duration(window.step)} stays in {overlap:,} windows, so "
            f"`for {alert.reports} reports` delays this alert but filters out little. "
            f"To outlast it, use more than {overlap:,} reports, or windows that don't overlap."
        )


def _other_influence(condition: Condition) -> str | None:
    """What the condition reads besides the key's own counts, if anything."""
    for subject in subjects(condition):
        if isinstance(subject, Field):
            return "the key"
        if isinstance(subject, Reading) and subject.measure.definition.needs in _INFLUENCES:
            return _INFLUENCES[subject.measure.definition.needs]
    return None


def _thresholds(spec: Spec, alert: Alert) -> Iterator[str]:
    condition = alert.condition
    assert condition
    failures = _shortest_run(spec, condition, _RUNS, of_successes=False)
    successes = _shortest_run(spec, condition, _RUNS, of_successes=True)
    (is_met_at_zero,) = _holds(spec, condition, [0], of_successes=False)
    if is_met_at_zero and not (failures or successes):
        yield from _silence(spec, alert)
        return
    yield f"From no events, {_run(failures, 'failure', 'failures')}."
    yield f"From no events, {_run(successes, 'success', 'successes')}."
    if is_met_at_zero and not all(isinstance(each, Count) for each in subjects(condition)):
        yield "Warning: the prior alone meets it. Add a minimum, such as `n >= 20 and`."


def _silence(spec: Spec, alert: Alert) -> Iterator[str]:
    assert alert.condition
    yield "It is met when there are no events."
    if spec.window is None:
        yield "Warning: without a `window`, counts never return to 0, so silence goes unnoticed."
    elif alert.reports > 1 and not any(
        (each.span or spec.window.size) < spec.longest_span for each in quantities(alert.condition)
    ):
        yield (
            "Warning: this can't fire. Only a key's first empty window is reported, so the "
            "condition never holds twice in a row. Drop `for`, or use a longer window."
        )


def _run(length: int | None, one: str, many: str) -> str:
    if length is None:
        return f"no run of {many} meets it"
    return f"1 {one} meets it" if length == 1 else f"{length:,} straight {many} meet it"


def _shortest_run(
    spec: Spec, condition: Condition, lengths: Sequence[int], *, of_successes: bool
) -> int | None:
    holds = _holds(spec, condition, lengths, of_successes=of_successes)
    if True not in holds:
        return None
    index = holds.index(True)
    if index == 0 or lengths[index] == lengths[index - 1] + 1:
        return lengths[index]
    between = range(lengths[index - 1], lengths[index])
    closer = [*between[:: len(between) // _NARROWING + 1], lengths[index]]
    return _shortest_run(spec, condition, closer, of_successes=of_successes)


def _holds(
    spec: Spec, condition: Condition, lengths: Sequence[int], *, of_successes: bool
) -> list[bool]:
    key = (None,) * len(spec.key_fields)
    counts = ((n, 0) if of_successes else (0, n) for n in lengths)
    tallies = ((ones + zeros, ones, zeros) for ones, zeros in counts)
    groups = [[KeyCounts(key, *each, True, spans=(each,) * len(spec.spans))] for each in tallies]
    return ReportBatch(spec, groups).holds(condition)
