"""Whether a gate passes. The command and the check route both ask `judge`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, compress, product
from typing import NamedTuple

from bbstream.engine import Key, selects
from bbstream.lang.printer import format_condition
from bbstream.runtime.gates.checks import CHECKS, Evidence, Failure, figures, silence_of, split
from bbstream.runtime.gates.evaluation import Evaluation
from bbstream.runtime.gates.recounting import JITTER, Assumption, Recounter
from bbstream.runtime.gates.rejects import for_keys, name_keys
from bbstream.runtime.gates.reports import Case, JudgedReports
from bbstream.runtime.gates.timeline import REJECTED
from bbstream.runtime.gates.traffic import Traffic
from bbstream.spec.conditions import Condition
from bbstream.spec.model import Requirement, Spec

NO_EVENTS = "there were no events to judge"
# The default limit on the share of rejects, for a gate that can't run the Rejects check.
MAX_REJECTED = 0.01

_KEYS_AT_ONCE = 10_000
_PASSES_EXPLAINED = 1_000
_PASSES_SHOWN = 20


@dataclass(frozen=True)
class Question:
    requirements: Sequence[Requirement]
    only: Mapping[int, str] = field(default_factory=dict)  # key values to judge, by field index
    trusts_prior: bool = False
    max_rejected: float | None = None  # if set, this limit on rejects replaces the Rejects check
    # While the input goes on, a key that has only rejects fails if it had any since this time.
    # Once the input is over, `live_since` is None.
    live_since: int | None = None
    is_live: bool = False  # on live input, the Silence check lets a key trail by the `grace`

    def chooses(self, key: Key) -> bool:
        return all(key[index] == value for index, value in self.only.items())


class KeyVerdict(NamedTuple):
    key: Key
    check: str | None  # the name of the check that failed, if any did
    reason: str
    has_events: bool


@dataclass(frozen=True)
class Verdict:
    spec: Spec
    question: Question
    keys: Sequence[KeyVerdict]
    unmatched: Sequence[Condition] = ()  # each `for` of a `require` that matches no key
    has_reports: bool = True

    @property
    def objection(self) -> str | None:
        """Why the gate fails, if it does."""
        if self.unmatched:
            if not self.has_reports:
                return NO_EVENTS
            return f"no key matches `for {format_condition(self.unmatched[0])}`"
        if not any(each.has_events or each.check == "rejects" for each in self.keys):
            return NO_EVENTS
        if unseen := self._unseen():
            return f"there were no events for {', '.join(sorted(unseen))}"
        if not (failed := [each for each in self.keys if each.check]):
            return None
        check = failed[0].check
        alike = [each.key for each in failed if each.check == check]
        subject = for_keys(self.spec, alike)
        fault = "it is not true" if check == "condition" else f"it fails the {check} check"
        return fault + subject + ", and other keys fail too" * (len(alike) < len(failed))

    def lines(self) -> Iterator[str]:
        """A line for each key. The failures come last, where a log's reader will see them."""
        passed = [each for each in self.keys if not each.check]
        yield from map(self._line, passed[:_PASSES_SHOWN])
        if passed[_PASSES_SHOWN:]:
            yield f"pass: {len(passed) - _PASSES_SHOWN:,} more keys"
        yield from (self._line(each) for each in self.keys if each.check)

    def _unseen(self) -> set[str]:
        """The arms and named outcomes that the spec lists and the gate needs, but no key has."""
        spec, only = self.spec, self.question.only
        listed: dict[int, list[str]] = {}
        if spec.outcome_index is not None:
            listed[spec.outcome_index] = [outcome.name for outcome in spec.outcomes]
        if spec.arm_index is not None and spec.compare and spec.compare.arms:
            listed[spec.arm_index] = [a for a in spec.compare.arms if a != spec.compare.baseline]
        seen = {tuple(each.key[index] for index in listed) for each in self.keys}
        lacking = [
            dict(zip(listed, values, strict=True))
            for values in product(*listed.values())
            if values not in seen
        ]
        # Build the missing keys: each judged `by` value, with each arm or outcome that no key has.
        groups = (
            {each.key[: len(spec.by)]: each.key for each in self.keys}.values() if lacking else ()
        )
        wanted = [
            tuple(values.get(index, value) for index, value in enumerate(key))
            for key in groups
            for values in lacking
            if all(only.get(index, value) == value for index, value in values.items())
        ]
        return {
            " of ".join(str(key[index]) for index in reversed(listed))
            for requirement in self.question.requirements
            for key in _matching(spec, requirement, wanted)
        }

    def _line(self, verdict: KeyVerdict) -> str:
        subject = f" {name_keys(self.spec, [verdict.key])}" if verdict.key else ""
        check = f"{verdict.check} check: " if verdict.check not in (None, "condition") else ""
        return f"{'FAIL' if verdict.check else 'pass'}{subject}: {check}{verdict.reason}"


def judge(spec: Spec, question: Question, reports: JudgedReports, traffic: Traffic) -> Verdict:
    """Judge each chosen key on each requirement. `spec` is the one that the engine runs."""
    known = sorted(reports, key=str)
    found: dict[Key, KeyVerdict] = {}
    unmatched = []
    for requirement in question.requirements:
        matching = _matching(spec, requirement, known)
        if requirement.keys and all(map(spec.is_baseline, matching)):
            unmatched.append(requirement.keys)
        evidence = _evidence(spec, question, requirement.condition, reports, traffic)
        keys = [key for key in matching if question.chooses(key)]
        for verdict in chain(
            _reported(evidence, question, keys), _unreported(evidence, question, requirement)
        ):
            found[verdict.key] = _joined(found.get(verdict.key), verdict)
    verdicts = [found[key] for key in sorted(found, key=str)]
    return Verdict(spec, question, verdicts, unmatched, has_reports=bool(known))


def _matching(spec: Spec, requirement: Requirement, keys: list[Key]) -> list[Key]:
    if requirement.keys is None:
        return keys
    return list(compress(keys, selects(spec, requirement.keys, keys)))


def _evidence(
    spec: Spec, question: Question, condition: Condition, reports: JudgedReports, traffic: Traffic
) -> Evidence:
    recounter, limit = Recounter(spec, condition, reports, traffic), question.max_rejected
    assumptions = recounter.assumptions(
        trusts_prior=question.trusts_prior, checks_rejects=limit is None
    )
    if limit is None and not recounter.is_recountable:
        limit = MAX_REJECTED
    elif spec.window and question.live_since is None:
        limit = None  # `Gates` applies it to the whole input, as one window may be over by chance
    grace = spec.window.grace if spec.window and question.is_live else 0
    return Evidence(reports, traffic, recounter, assumptions, limit, max(JITTER, grace))


def _joined(earlier: KeyVerdict | None, later: KeyVerdict) -> KeyVerdict:
    """One key's verdict on several requirements: its first failure, or else all its figures."""
    if earlier is None or earlier.check or later.check:
        return earlier if earlier and earlier.check else later
    reasons = filter(None, dict.fromkeys((earlier.reason, later.reason)))
    return earlier._replace(reason=" ".join(reasons))


def _reported(evidence: Evidence, question: Question, keys: list[Key]) -> Iterator[KeyVerdict]:
    spec = evidence.spec
    cases_of = partial(
        evidence.reports.cases,
        is_over=question.live_since is None,
        reads_window=None in evidence.recounter.scopes,
    )
    judged = [key for key in keys if not spec.is_baseline(key)]
    for start in range(0, len(judged), _KEYS_AT_ONCE):
        cases = {key: cases_of(key) for key in judged[start : start + _KEYS_AT_ONCE]}
        yield from _judge_keys(evidence, cases, explained=0 if start else _PASSES_EXPLAINED)
    # Baselines aren't judged, but run the Split check on one that has no other arm beside it.
    groups = {key[:-1] for key in judged} if spec.split else set()
    alone = [key for key in keys if key[:-1] not in groups] if spec.split else []
    if lone_cases := [case for key in alone for case in cases_of(key)]:
        yield from (KeyVerdict(*each, has_events=False) for each in split(evidence, lone_cases))


def _judge_keys(
    evidence: Evidence, cases: Mapping[Key, Sequence[Case]], explained: int
) -> Iterator[KeyVerdict]:
    """Run the checks. Only the first `explained` passing keys get figures, as few are shown."""
    failures: dict[Key, Failure] = {}
    for check in CHECKS:
        if left := [case for key, own in cases.items() if key not in failures for case in own]:
            for failure in check(evidence, left):
                failures.setdefault(failure.key, failure)
    passed = [key for key, own in cases.items() if own and key not in failures][:explained]
    shown = [min(cases[key], key=lambda case: case.is_silent) for key in passed]
    evaluation = Evaluation(evidence.recounter, shown, Assumption())
    reasons = {
        key: f"{figures(evidence, evaluation, shown[n], n)}." for n, key in enumerate(passed)
    }
    for key, own in cases.items():
        has_events = any(c.report.counts.successes + c.report.counts.failures > 0 for c in own)
        if key in failures:
            yield KeyVerdict(*failures[key], has_events)
        elif own:
            yield KeyVerdict(key, None, reasons.get(key, ""), has_events)


def _unreported(
    evidence: Evidence, question: Question, requirement: Requirement
) -> Iterator[KeyVerdict]:
    """Fail silent or wholly rejected keys that have no report, since `CHECKS` never sees them."""
    spec, traffic, since = evidence.spec, evidence.traffic, question.live_since

    def chosen(keys: Iterable[Key]) -> list[Key]:
        lacking = [key for key in keys if not (evidence.reports.get(key) or spec.is_baseline(key))]
        # A null in a key may be any value that couldn't be read, so it matches any `for` or `only`.
        whole = _matching(spec, requirement, [key for key in lacking if None not in key])
        in_part = (k for k in lacking if None in k and not evidence.recounter.is_shared_out(k))
        return [
            key
            for key in (*whole, *in_part)
            if all(key[index] in (None, value) for index, value in question.only.items())
        ]

    if question.max_rejected is None or since is not None:
        for key in chosen(traffic.keys_with_rejects()):
            table = traffic.buckets(key)
            if table is not None and (since is None or traffic.has_buckets_since(key, since)):
                reason = (
                    f"{table[:, REJECTED:].sum():,.0f} of its records were rejected, and 0 are in "
                    "a report. Make the spec read them, or leave them out with `where`."
                )
                yield KeyVerdict(key, "rejects", reason, has_events=False)
    for key in chosen(traffic.active_keys()) if since is None else ():
        if None not in key:
            yield from (KeyVerdict(*each, has_events=False) for each in silence_of(evidence, key))
