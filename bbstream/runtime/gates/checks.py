"""The checks of a gate. Each takes the evidence and some cases, and yields the keys that fail.

To add a check, write such a function and put it in `CHECKS`, whose order matters because only a
key's first failure is reported. If the check asks whether the condition would still hold on other
counts, make it an `Assumption` instead, as docs/architecture.md describes. A case is one report
that must pass. Keys with no report to judge have no cases, and `verdict.py` deals with them.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from bbstream.engine import Key
from bbstream.lang.printer import format_field, format_subject
from bbstream.runtime.gates.evaluation import Evaluation
from bbstream.runtime.gates.recounting import JITTER, Assumption, Recounter
from bbstream.runtime.gates.reports import REJECTED_WINDOW, Case, JudgedReports
from bbstream.runtime.gates.timeline import REJECTED, START, SUCCESSES, UNDATED
from bbstream.runtime.gates.traffic import Activity, Traffic
from bbstream.spec.conditions import Count, Field, Not, Reading, Subject, longest_change, subjects
from bbstream.spec.durations import SECOND, format_duration
from bbstream.spec.measures import Measure
from bbstream.spec.model import Spec

# A key is silent if its earlier rate predicts this many records since its last one, and none came.
# A steady (Poisson) stream has such a gap by chance 1 time in 500 million.
_SILENT_RECORDS = 20
_FEWEST_FOR_A_PACE = 5
_BROKEN_SPLIT = 0.001
_MOST_FIGURES = 4


class Failure(NamedTuple):
    key: Key
    check: str
    reason: str


class Evidence(NamedTuple):
    reports: JudgedReports
    traffic: Traffic
    recounter: Recounter
    assumptions: Sequence[Assumption]  # `assumptions[0]` is the default, which changes no count
    max_rejected: float | None
    lag: int  # microseconds that a key may trail the newest record before it can count as silent

    @property
    def spec(self) -> Spec:
        return self.recounter.spec


def history(evidence: Evidence, cases: Sequence[Case]) -> Iterator[Failure]:
    """Fails a report from before an edit to the spans, as it may lack one that the gate reads."""
    wanted = _history_of(evidence.spec)
    specs = {id(case.report.spec): case.report.spec for case in cases}
    outdated = {number for number, spec in specs.items() if _history_of(spec) != wanted}
    for case in (case for case in cases if id(case.report.spec) in outdated):
        reason = "the spec's spans have just changed. Wait for more windows."
        yield Failure(case.key, "history", reason)


def times(evidence: Evidence, cases: Sequence[Case]) -> Iterator[Failure]:
    """Fails if most events have no readable `time`, which the Silence and Ramp checks need."""
    spec, traffic = evidence.spec, evidence.traffic
    if spec.compare and spec.time and traffic.undated > traffic.dated:
        reason = (
            f"{traffic.undated:,} of {traffic.undated + traffic.dated:,} events have no readable "
            f"time in {format_field(spec.time.field)}, which the Ramp and Silence checks need. "
            "Correct `time`, or remove it."
        )
        yield from (Failure(case.key, "time", reason) for case in cases)


def silence(evidence: Evidence, cases: Sequence[Case]) -> Iterator[Failure]:
    """Fails a key that stopped sending, which would otherwise pass on its last good report."""
    for key in dict.fromkeys(case.key for case in cases):
        yield from silence_of(evidence, key)


def silence_of(evidence: Evidence, key: Key) -> Iterator[Failure]:
    spec, traffic = evidence.spec, evidence.traffic
    if traffic.newest is None or not (spec.compare or spec.window):
        return
    involved = {"it": key}
    if spec.compare and spec.compare.baseline is not None:
        involved["its baseline"] = (*key[:-1], spec.compare.baseline)
    for name, own in involved.items():
        activity = traffic.activity(own)
        if activity is None or (gap := traffic.newest - activity.last) <= evidence.lag:
            continue
        if (expected := gap * _pace(traffic, own, activity)) >= _SILENT_RECORDS:
            yield Failure(
                key,
                "silence",
                f"{name} had 0 records in the last {format_duration(gap // SECOND * SECOND)} of "
                f"the input, where its own pace would have brought {expected:,.0f}. Find out why "
                "it stopped. If it was meant to, leave it out with `where`.",
            )


def split(evidence: Evidence, cases: Sequence[Case]) -> Iterator[Failure]:
    """Fails arms whose share of traffic isn't what `split` plans, as they can't be compared."""
    recounter, planned = evidence.recounter, dict[str | None, float](evidence.spec.split)
    # Test with the rejects counted too, so that unreadable records can't hide a broken split.
    tried = [a for a in (Assumption(), Assumption(rejects="failures")) if a in evidence.assumptions]
    for assumption, span in product(tried, recounter.scopes) if planned else ():
        evaluation = Evaluation(recounter, cases, assumption)
        values = evaluation.values(Reading(Measure("srm", span=span)))
        for case, srm in zip(cases, values, strict=True):
            if srm is not None and srm < _BROKEN_SPLIT:
                key, share = case.key, _share(recounter, case, assumption, span)
                yield Failure(
                    key,
                    "split",
                    f"it got {100 * share:.3g}% of the traffic{_within(case)}, where `split` plans "
                    f"{100 * planned[key[-1]]:.3g}%, and srm is {srm:.2g}, under {_BROKEN_SPLIT}. "
                    "Find out what adds or drops one arm's traffic, or correct `split`.",
                )


def reject_share(evidence: Evidence, cases: Sequence[Case]) -> Iterator[Failure]:
    """Fails a key whose share of rejected records is over `max_rejected`, if that limit is set."""
    recounter, limit = evidence.recounter, evidence.max_rejected
    if limit is None:
        return
    for case in filter(recounter.has_rejects, cases):
        for arm, span in product(case.report.group, recounter.scopes):
            rejected, events = recounter.rejected(case, arm, span), recounter.tally(arm, span)[0]
            if rejected > limit * (rejected + events):
                yield Failure(
                    case.key,
                    "rejects",
                    f"{100 * rejected / (rejected + events):.3g}% of the records were rejected"
                    f"{_within(case)}, more than the {100 * limit:g}% that --max-rejected allows. "
                    "Make the spec read them, or raise the limit.",
                )


def condition(evidence: Evidence, cases: Sequence[Case]) -> Iterator[Failure]:
    """Fails a key unless the condition holds as written, and under each `Assumption`."""
    recounter, failed = evidence.recounter, set[Key]()
    for assumption in evidence.assumptions:
        tried = [c for c in cases if c.key not in failed and _applies(recounter, assumption, c)]
        if not tried:
            continue
        evaluation = Evaluation(recounter, tried, assumption)
        is_true = evaluation.holds(recounter.condition)
        if all(is_true):
            continue
        is_false = evaluation.holds(Not(recounter.condition))
        own = evaluation if assumption.is_default else Evaluation(recounter, tried, Assumption())
        for row, case in enumerate(tried):
            key = case.key
            if not (key in failed or is_true[row] or (case.is_silent and not is_false[row])):
                failed.add(key)
                if assumption.is_default:
                    yield Failure(key, "condition", f"{figures(evidence, own, case, row)}.")
                else:
                    yield _under_assumption(evidence, case, row, own, evaluation, assumption)


CHECKS: tuple[Callable[[Evidence, Sequence[Case]], Iterator[Failure]], ...] = (
    history,
    times,
    silence,
    split,
    reject_share,
    condition,
)


def figures(evidence: Evidence, evaluation: Evaluation, case: Case, row: int) -> str:
    """The values that the condition reads, such as "n is 812 and no_worse is 0.9973"."""
    read = dict.fromkeys(subjects(evidence.recounter.condition))
    shown = [each for each in read if not isinstance(each, Field)][:_MOST_FIGURES] or [Count("n")]
    said = (
        f"{format_subject(each, evidence.spec.report)} is {_value(evaluation, each, row)}"
        for each in shown
    )
    return " and ".join(said) + _within(case)


def _applies(recounter: Recounter, assumption: Assumption, case: Case) -> bool:
    """Whether to try the assumption on the case. One about rejects, say, needs the case to have
    some, and a window that holds only rejects is tried under no other kind."""
    if assumption.counts_left_out and not any(recounter.left_out(case.report.counts)):
        return False
    return recounter.has_rejects(case) if assumption.rejects else case.label != REJECTED_WINDOW


# For each field of `Assumption`: the check's name, and what to do when it fails.
_ASSUMED = (
    ("prior", "Collect more events, or pass --trust-prior if the prior rests on real data."),
    ("rejects", "Make the spec read those records, or allow them with --max-rejected."),
    ("ramp", "Hold the split steady, and judge the arms on that period."),
    ("strata", "Check how those trials did. To judge without them, leave them out with `where`."),
)
# The checks that users know by name, as `explain` lists them.
CHECK_NAMES = (*(name for name, _ in _ASSUMED), silence.__name__, split.__name__)


def _under_assumption(
    evidence: Evidence,
    case: Case,
    row: int,
    own: Evaluation,
    assumed: Evaluation,
    assumption: Assumption,
) -> Failure:
    """Explains a condition that holds on the spec's `own` counts, but not on the `assumed`."""
    recounter, counts = evidence.recounter, case.report.counts
    turned = (
        subject
        for (subject, before), (_, after) in zip(own.tests, assumed.tests, strict=True)
        if before[row] != after[row]
    )
    subject = next(turned, own.tests[0][0])
    clauses = ["under `jeffreys`"] if assumption.has_weak_prior else []
    if assumption.rejects:
        clauses.append(_rejects_clause(recounter, case, assumption.rejects))
    if assumption.is_by_time:
        clauses.append("when the arms are compared within the same stretches of time")
    value = _value(assumed, subject, row)
    if assumption.is_by_time and value == "unknown":
        clauses[-1] += ", as no stretch has events of them all"
    if assumption.counts_left_out:
        trials = sum(recounter.left_out(counts))
        clauses.append(f"with its {trials:,.0f} trials in strata that another arm lacks")
    used = [each for each, is_used in zip(_ASSUMED, assumption, strict=True) if is_used]
    return Failure(
        counts.key,
        " and ".join(name for name, _ in used),
        f"{format_subject(subject, evidence.spec.report)} is {_value(own, subject, row)}"
        f"{_within(case)}, but {value} {' and '.join(clauses)}. {used[0][1]}",
    )


def _rejects_clause(recounter: Recounter, case: Case, outcome: str) -> str:
    opposite = "successes" if outcome == "failures" else "failures"
    sizes = {
        arm.key: max(recounter.rejected(case, arm, span) for span in recounter.scopes)
        for arm in case.report.group
    }
    own = sizes.pop(case.key)
    parts = [f"its {_records(own)} counted as {_as_many(own, outcome)}"] if own else []
    if others := sum(sizes.values()):
        parts.append(
            f"the {_records(others)} of other arms counted as {_as_many(others, opposite)}"
        )
    return f"if {' and '.join(parts)}"


def _as_many(count: float, outcome: str) -> str:
    return {"failures": "a failure", "successes": "a success"}[outcome] if count == 1 else outcome


def _records(count: float) -> str:
    """Such as "3 rejected records". Keys share rejects whose key is unreadable, hence fractions."""
    decimals = 0 if count >= 10 or count == round(count) else 2
    return f"{count:,.{decimals}f} rejected record{'s' * (count != 1)}"


def _value(evaluation: Evaluation, subject: Subject, row: int) -> str:
    value = evaluation.values(subject)[row]
    if value is None or isinstance(value, str):
        return value or "unknown"
    if isinstance(subject, Count) and value == round(value):
        return f"{value:,.0f}"
    # Near 1, more digits are needed to tell a rate or a probability from its threshold.
    return f"{value:.{7 if 0.999 < value < 1 else 4}g}"


def _within(case: Case) -> str:
    return f" in {case.label}" if case.label else ""


def _history_of(spec: Spec) -> object:
    """What the spec's reports keep of the past: its spans, and the steps that `change` reads."""
    return spec.spans, longest_change(spec.quantities())


def _pace(traffic: Traffic, key: Key, activity: Activity) -> float:
    """How many records the key had in a microsecond, on average, before it fell silent."""
    lifetime = activity.last - activity.first
    if activity.records < _SILENT_RECORDS:
        # Return 0 for a few records or one short burst, which may be all that a rare key ever has.
        is_steady = activity.records >= _FEWEST_FOR_A_PACE and lifetime >= JITTER
        return (activity.records - 1) / lifetime if is_steady else 0
    pace = (activity.records - 1) / max(lifetime, SECOND)
    # Use the pace of an arm's later half if higher, since one early record lowers the average.
    if (table := traffic.buckets(key)) is not None:
        table = table[table[:, START] < UNDATED]
        trials = table[:, SUCCESSES:REJECTED].sum(axis=1).cumsum()
        if len(trials) and trials[-1] > 0:
            middle = table[np.argmax(trials >= trials[-1] / 2), START]
            ticks = max(1, traffic.tick(activity.last).item() - middle)
            pace = max(pace, (activity.records - 1) / 2 / (ticks * traffic.tick_length))
    return pace


def _share(recounter: Recounter, case: Case, assumption: Assumption, span: int | None) -> float:
    """The share of its group's trials that the case's arm has."""
    trials = [sum(recounter.tally(arm, span)[1:]) for arm in recounter.group(case, assumption)]
    return trials[case.report.row] / sum(trials)
