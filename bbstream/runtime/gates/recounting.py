"""A report's counts under the assumptions of the Prior, Rejects, Ramp and Strata checks."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import product
from typing import Literal, NamedTuple

import numpy as np

from bbstream.bayes.arrays import Floats
from bbstream.engine import Group, Key, KeyCounts, StratifiedCounts
from bbstream.runtime.gates.ramp import combined, stratified, stratified_within
from bbstream.runtime.gates.reports import Case, JudgedReports
from bbstream.runtime.gates.timeline import (
    BROKEN,
    FAILURES,
    REJECTED,
    START,
    SUCCESSES,
    UNDATED,
    WIDTH,
)
from bbstream.runtime.gates.traffic import Traffic
from bbstream.spec.conditions import AlertState, Condition, quantities, subjects
from bbstream.spec.durations import SECOND
from bbstream.spec.measures import Needs
from bbstream.spec.model import Spec
from bbstream.spec.priors import JEFFREYS, Beta, Prior

# Records this close in time may have come in any order, from several producers and partitions.
JITTER = 10 * SECOND

_WEAK_PRIORS = (JEFFREYS, Prior((1.0,), (Beta(1.0, 1.0),)))
_HALF_LIVES = 10  # under `decay`, the Ramp check ignores counts more than this many half-lives old

Outcome = Literal["failures", "successes"]


class Assumption(NamedTuple):
    """What a check supposes about the input. The default takes it as the spec counted it."""

    has_weak_prior: bool = False  # `jeffreys` replaces the spec's priors
    # Count the judged key's rejects as this outcome, and those of its rival arms as the opposite.
    rejects: Outcome | None = None
    is_by_time: bool = False  # arms are compared only within the same stretches of time
    counts_left_out: bool = False  # trials count even if another arm lacks their stratum

    @property
    def is_default(self) -> bool:
        return not any(self)

    @property
    def changes_counts(self) -> bool:
        return bool(self.rejects) or self.is_by_time or self.counts_left_out


class Recounter:
    """Gives each case's counts under an assumption."""

    def __init__(
        self, spec: Spec, condition: Condition, reports: JudgedReports, traffic: Traffic
    ) -> None:
        self.spec, self.condition = spec, condition
        self._reports, self._traffic = reports, traffic
        named = {each.name for each in subjects(condition) if isinstance(each, AlertState)}
        self.alerts = {alert.name: alert for alert in spec.alerts if alert.name in named}
        only_alerts = replace(spec, report=(), alerts=(*self.alerts.values(),), requirements=())
        read = [*quantities(condition), *only_alerts.quantities()]
        # Assumptions don't alter the counts by step, which `change` and built-in alerts read.
        self.is_recountable = not (
            any(each.definition.needs is Needs.STEPS for each in read)
            or any(alert.builtin for alert in self.alerts.values())
        )
        # Ignore the span of `usual`: that is the history it learns from, and it judges the window.
        judged = {None if each.definition.needs is Needs.PAST else each.span for each in read}
        # A scope is a span that the condition reads, or None for the report's own counts.
        self.scopes = sorted(judged or {None}, key=lambda span: span or 0)
        # Whether each arm needs its own recount, as under `p_best`, where every arm is a rival of
        # all the others. Against a baseline, one recount serves all arms.
        self._is_contest = any(e.definition.needs is Needs.ARMS and e.name != "srm" for e in read)
        self._with_rejects = traffic.keys_with_rejects()
        # A reject's key has a null for each field that could not be read. `_readable` lists each
        # combination of fields that were read in such a key, as their indexes in the key.
        self._partial_keys = {key for key in self._with_rejects if None in key}
        self._readable = sorted({_readable_fields(key) for key in self._partial_keys})
        self._events_like: dict[tuple[int, ...], Counter[Key]] = {}
        self._groups: dict[tuple[object, ...], tuple[Group, Group]] = {}

    @cached_property
    def weak_prior_spec(self) -> Spec:
        def weak(prior: Prior) -> Prior:
            return prior if prior in _WEAK_PRIORS else JEFFREYS

        others = tuple(replace(each, value=weak(each.value)) for each in self.spec.priors_for)
        return replace(self.spec, prior=weak(self.spec.prior), priors_for=others)

    def assumptions(self, *, trusts_prior: bool, checks_rejects: bool) -> list[Assumption]:
        """The assumptions that could change a verdict: each alone first, and then together."""

        def both_if(applies: object) -> tuple[bool, ...]:
            return (False, True) if applies else (False,)

        oldest, newest = self._traffic.oldest, self._traffic.newest
        has_times = oldest is not None and newest is not None and newest - oldest >= JITTER
        rejects: list[Outcome | None] = [None, "failures", "successes"]
        choices = product(
            both_if(not trusts_prior and self.weak_prior_spec != self.spec),
            rejects if checks_rejects and self._with_rejects else [None],
            both_if(self.spec.compare and has_times),
            both_if(self.spec.stratify),
        )
        return sorted(
            (Assumption(*choice) for choice in choices),
            key=lambda each: (sum(map(bool, each)), *(not field for field in each)),
        )

    def tally(self, arm: KeyCounts, span: int | None) -> tuple[float, float, float]:
        """One arm's events, successes and failures, in the window or in a span."""
        return arm[1:4] if span is None else arm.spans[self.spec.spans.index(span)]

    def rejected(self, case: Case, counts: KeyCounts, span: int | None) -> float:
        """How many of one arm's records were rejected in the case's window, or in a span of it."""
        return float(self._rejects(case, counts, span)[:, REJECTED].sum())

    def has_rejects(self, case: Case) -> bool:
        arms = (a for a in case.report.group if self._partial_keys or a.key in self._with_rejects)
        return any(self.rejected(case, arm, span) for arm in arms for span in self.scopes)

    def left_out(self, arm: KeyCounts) -> tuple[float, float]:
        """The arm's successes and failures in strata that another arm lacks, for the Strata check.
        A baseline gets (0, 0), since it has often run for a long time before the other arms."""
        if arm.effective and not self.spec.is_baseline(arm.key):
            return arm.effective.left_out
        return 0, 0

    def is_shared_out(self, key: Key) -> bool:
        """Whether a reported key matches this key's readable fields, and so shares its rejects."""
        indexes = _readable_fields(key)
        return tuple(key[index] for index in indexes) in self._events_by(indexes)

    def group(self, case: Case, assumption: Assumption) -> Group:
        """The counts of the case's key and of the arms beside it, under the assumption."""
        report = case.report
        if not assumption.changes_counts:
            return report.group
        row = report.row if self._is_contest and assumption.rejects else None
        name = id(report.group), row, case.is_newest, *assumption[1:]
        if name not in self._groups:  # cache `report.group` too, so that its `id` isn't reused
            self._groups[name] = report.group, self._recounted(case, assumption)
        return self._groups[name][1]

    def _recounted(self, case: Case, assumption: Assumption) -> Group:
        group = list(case.report.group)
        for span in self.scopes:
            tables = [self._with_assumed(case, arm, span, assumption.rejects) for arm in group]
            plain = np.array([self.tally(arm, span) for arm in group], float)
            added = [table[:, SUCCESSES:REJECTED].sum(axis=0).tolist() for table in tables]
            plain += [[len(table) > 0, *own] for table, own in zip(tables, added, strict=True)]
            group = [
                arm._replace(effective=arm.effective.plus(*own)) if arm.effective else arm
                for arm, own in zip(group, added, strict=True)
            ]
            if assumption.is_by_time and (has_events := plain[:, 0] > 0).sum() > 1:
                arms = np.flatnonzero(has_events).tolist()
                counted = plain[arms, 1:]
                plain[arms, 1:] = by_time = self._stratified(case, span, arms, tables, counted)
                if group[0].effective:
                    own = np.array([group[arm].evidence for arm in arms])
                    joint = partial(self._by_stratum_and_time, case, arms, np.array(added)[arms])
                    both = combined(self.spec, counted, own, by_time, joint)
                    for arm, counts in zip(arms, both, strict=True):
                        group[arm] = group[arm]._replace(effective=StratifiedCounts(*counts))
            group = [self._with_tally(arm, span, t) for arm, t in zip(group, plain, strict=True)]
        if assumption.counts_left_out:
            pairs = zip(group, map(self.left_out, case.report.group), strict=True)
            return [
                arm._replace(effective=StratifiedCounts(*np.add(arm.evidence, left_out)))
                for arm, left_out in pairs
            ]
        return group

    # Counting rejects as trials, for the Rejects check

    def _with_assumed(
        self, case: Case, arm: KeyCounts, span: int | None, assumed: Outcome | None
    ) -> Floats:
        """The arm's rejects as buckets of successes or of failures."""
        if assumed is None:
            return np.zeros((0, BROKEN + 1))
        table = self._rejects(case, arm, span)
        is_rival = arm.key != case.key if self._is_contest else self.spec.is_baseline(arm.key)
        column = FAILURES if (assumed == "failures") != is_rival else SUCCESSES
        table[:, column] = table[:, REJECTED] * self._row_size(arm, span)
        return table

    def _rejects(self, case: Case, arm: KeyCounts, span: int | None) -> Floats:
        """Buckets of the arm's rejects in the span, and its share of any with unreadable keys."""
        start, end = self._bounds(arm, span)
        parts = [np.zeros((0, BROKEN + 1))]
        for key, share in self._sources(arm):
            if (table := self._traffic.buckets(key)) is not None:
                starts = table[:, START]
                is_early = starts + table[:, WIDTH] <= start
                is_late = (starts >= end) & (starts < UNDATED) & (not case.is_newest)
                part = self._faded(case, table[~(is_early | is_late)])
                part[:, REJECTED] += part[:, BROKEN] * self._traffic.events_per_record
                part[:, REJECTED] *= share
                part[:, [SUCCESSES, FAILURES, BROKEN]] = 0
                parts.append(part[part[:, REJECTED] > 0])
        return np.concatenate(parts)

    def _sources(self, arm: KeyCounts) -> Iterator[tuple[Key, float]]:
        """The keys whose rejects may be this arm's, each with the share charged to this arm."""
        if arm.key in self._with_rejects:
            yield arm.key, 1
        for indexes in self._readable:
            key = tuple(value if index in indexes else None for index, value in enumerate(arm.key))
            if key != arm.key and key in self._partial_keys and _readable_fields(key) == indexes:
                own = self._recent_events(arm.key) or arm.events
                alike = self._events_by(indexes)[tuple(key[index] for index in indexes)]
                yield key, own / max(own, alike, 1)

    def _events_by(self, indexes: tuple[int, ...]) -> Counter[Key]:
        """The recent events of all keys, added up by the values of some key fields."""
        if indexes not in self._events_like:
            events = self._events_like[indexes] = Counter()
            for key in self._reports:
                events[tuple(key[index] for index in indexes)] += self._recent_events(key)
        return self._events_like[indexes]

    def _recent_events(self, key: Key) -> int:
        own = self._reports.get(key)
        if own is None or own.last.counts.window != self._reports.last_window:
            return 0
        return max(tally[0] for tally in (own.last.counts[1:4], *own.last.counts.spans))

    def _row_size(self, arm: KeyCounts, span: int | None) -> float:
        """The trials assumed in a rejected row: 1, or the key's mean with `counts` or `weight`."""
        if not (self.spec.counts or self.spec.weight):
            return 1
        own = self._reports.get(arm.key)
        known = [arm, *([own.newest.counts] if own and own.newest else [])]
        for events, successes, failures in (self.tally(each, span) for each in known):
            if events and successes + failures:
                return max(1, (successes + failures) / self._faded_events(arm, events))
        return 1

    def _faded_events(self, arm: KeyCounts, events: float) -> float:
        """Fade the number of rows as `decay` fades the trials, so that their ratio stays right."""
        activity, halflife = self._traffic.activity(arm.key), self.spec.halflife
        if not (halflife and activity and activity.last > activity.first):
            return events
        mean_lives = (activity.last - activity.first) / halflife * math.log(2)
        return max(1, events * -math.expm1(-mean_lives) / mean_lives)

    # Stratifying by time, for the Ramp check

    def _stratified(
        self,
        case: Case,
        span: int | None,
        arms: Sequence[int],
        assumed: list[Floats],
        plain: Floats,
    ) -> Floats:
        """Effective counts, with a stratum for each stretch of time."""
        group = case.report.group
        start, end = self._bounds(group[0], span)
        if halflife := self.spec.halflife:
            start = self._newest_tick(case) - _HALF_LIVES * halflife / SECOND
        tables = []
        for arm in arms:
            counted = self._traffic.buckets(group[arm].key)
            own = [assumed[arm], *([] if counted is None else [self._faded(case, counted)])]
            tables.append(np.concatenate(own))
        return stratified(tables, plain, start, end, has_rest=not halflife)

    def _by_stratum_and_time(
        self, case: Case, arms: Sequence[int], assumed: Floats
    ) -> Floats | None:
        """Effective counts, with each of the spec's strata cut into stretches of time, or None if
        an arm has too many strata. The `assumed` rejects join the stratum where they weigh most."""
        group = [case.report.group[arm] for arm in arms]
        timelines = [own for arm in group if (own := self._traffic.buckets_by_stratum(arm.key))]
        if len(timelines) < len(group):
            return None
        counted = np.array([(arm.successes, arm.failures) for arm in group], float)
        counts = stratified_within(timelines, counted)
        return np.asarray(np.column_stack(counts[:2]) + counts.leverage[:, None] * assumed)

    # Windows, spans and decay

    def _bounds(self, arm: KeyCounts, span: int | None) -> tuple[float, float]:
        """The ticks at which a report's window, or a span of it, starts and ends."""
        if (window := self.spec.window) is None:
            return -math.inf, math.inf
        end = window.end(arm.window)
        start, end = self._traffic.tick([end - (span or window.size), end]).tolist()
        return start, end

    def _faded(self, case: Case, table: Floats) -> Floats:
        """A copy of the buckets, which under `decay` weigh less with age."""
        table = table.copy()
        if halflife := self.spec.halflife:
            age = self._newest_tick(case) - (table[:, START] + table[:, WIDTH] - 1)
            table[:, SUCCESSES:] *= 0.5 ** (age.clip(min=0)[:, None] * SECOND / halflife)
        return table

    def _newest_tick(self, case: Case) -> float:
        activities = (self._traffic.activity(arm.key) for arm in case.report.group)
        known = [each.last for each in activities if each]
        return float(self._traffic.tick(max(known))) if known else -math.inf

    def _with_tally(self, arm: KeyCounts, span: int | None, tally: Floats) -> KeyCounts:
        events, successes, failures = tally.tolist()
        if span is None:
            return arm._replace(events=events, successes=successes, failures=failures)
        spans = list(arm.spans)
        spans[self.spec.spans.index(span)] = events, successes, failures
        return arm._replace(spans=tuple(spans))


def _readable_fields(key: Key) -> tuple[int, ...]:
    """The indexes of the key's fields that are not null."""
    return tuple(index for index, value in enumerate(key) if value is not None)
