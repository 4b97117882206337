"""Computes a gate's condition on the counts that an assumption gives."""

from collections.abc import Sequence
from functools import cached_property

import polars as pl

from bbstream.engine import Group, ReportBatch
from bbstream.events.conditions import holds
from bbstream.runtime.gates.recounting import Assumption, Recounter
from bbstream.runtime.gates.reports import Case
from bbstream.spec.conditions import (
    AlertState,
    Condition,
    Count,
    Reading,
    Subject,
    predicates,
    subjects,
)

# These measures describe the prior itself, so the Prior check leaves them alone.
_ABOUT_THE_PRIOR = (
    "evidence",
    "log_evidence",
    "log_evidence_sequence",
    "log_bayes_factor",
    "shrinkage",
)


class Evaluation:
    """The values and the truth of conditions in some cases, under one assumption."""

    def __init__(self, recounter: Recounter, cases: Sequence[Case], assumption: Assumption) -> None:
        self._recounter, self._cases, self._assumption = recounter, cases, assumption
        self._batches: dict[Assumption, tuple[ReportBatch, list[int]]] = {}
        self._values: dict[Subject, pl.Series] = {}

    def holds(self, condition: Condition) -> list[bool]:
        given = {subject: self.values(subject) for subject in subjects(condition)}
        return holds(condition, given).to_list()

    @cached_property
    def tests(self) -> list[tuple[Subject, list[bool]]]:
        """Each comparison of the gate's condition: what it reads, and whether it is true."""
        return [(each.subject, self.holds(each)) for each in predicates(self._recounter.condition)]

    def values(self, subject: Subject) -> pl.Series:
        """The subject's value in each case. A measure of no events is null."""
        if subject not in self._values:
            name = subject.measure.name if isinstance(subject, Reading) else None
            assumption = self._assumption
            if isinstance(subject, Count) or name == "srm":  # counts and srm use the real traffic
                assumption = assumption._replace(is_by_time=False)
            if name in _ABOUT_THE_PRIOR:
                assumption = assumption._replace(has_weak_prior=False)
            batch, rows = self._batch(assumption)
            values = batch.values(subject, hides_empty=True).gather(rows)
            if isinstance(subject, AlertState) and not assumption.is_default:
                values = self._assumed_states(subject, values)
            self._values[subject] = values
        return self._values[subject]

    def _assumed_states(self, subject: AlertState, states: pl.Series) -> pl.Series:
        """An alert's states, changed wherever the assumption makes its condition true or false."""
        alert = self._recounter.alerts[subject.name]
        if alert.builtin or alert.condition is None:
            return states
        before = Evaluation(self._recounter, self._cases, Assumption()).holds(alert.condition)
        turns = zip(states, before, self.holds(alert.condition), strict=True)
        moved = [state if was == now else "firing" if now else "ok" for state, was, now in turns]
        return pl.Series(moved, dtype=pl.String)

    def _batch(self, assumption: Assumption) -> tuple[ReportBatch, list[int]]:
        """The recounted reports, and each case's row among them."""
        if assumption not in self._batches:
            recounter, groups, rows = self._recounter, list[Group](), list[int]()
            first_rows, size = dict[int, int](), 0
            for case in self._cases:
                group = recounter.group(case, assumption)
                if id(group) not in first_rows:
                    first_rows[id(group)], size = size, size + len(group)
                    groups.append(group)
                rows.append(first_rows[id(group)] + case.report.row)
            spec = recounter.weak_prior_spec if assumption.has_weak_prior else recounter.spec
            batch = ReportBatch(spec, groups, is_fractional=True)
            states: dict[str, list[str | None]] = {a.name: [None] * size for a in spec.alerts}
            for row, (report, *_) in zip(rows, self._cases, strict=True):
                for alert, state in zip(report.spec.alerts, report.states, strict=True):
                    if alert.name in states:
                        states[alert.name][row] = state
            batch.alert_states = dict(states)
            self._batches[assumption] = batch, rows
        return self._batches[assumption]
