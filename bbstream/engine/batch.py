"""A batch of reports. Each measure is computed once per batch, for reports and alerts alike."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from bbstream.bayes import Arms, Posterior, PosteriorSet, evaluate, evaluate_change
from bbstream.bayes.arrays import group_totals
from bbstream.bayes.screening import SCREENED, screened
from bbstream.engine import frames
from bbstream.engine.builtins import RULES
from bbstream.engine.counts import Forgotten, Group, Key
from bbstream.engine.rows import Item, Part, Rows, joined
from bbstream.engine.rule import Rule
from bbstream.engine.selection import KeyPriors
from bbstream.engine.stages import check_trials
from bbstream.engine.transitions import Transition, alert_frames
from bbstream.engine.usual import evaluate_usual, usual_of
from bbstream.engine.weighing import weighed_by
from bbstream.events.conditions import holds
from bbstream.spec.columns import Column, report_columns
from bbstream.spec.conditions import (
    AlertState,
    And,
    Comparison,
    Condition,
    Count,
    Field,
    Or,
    Reading,
    Subject,
    quantities,
    subjects,
)
from bbstream.spec.measures import Measure, Needs
from bbstream.spec.model import Spec

_MANY_REPORTS = 1_000  # in a smaller batch, skipping part of a condition saves no time


class _Counts(NamedTuple):
    """The counts of the window, or of one span, in each report."""

    has_events: NDArray[np.bool_]
    successes: NDArray[np.number[Any]]
    failures: NDArray[np.number[Any]]

    @property
    def trials(self) -> NDArray[np.number[Any]]:
        return self.successes + self.failures


def _judged(quantity: Count | Measure) -> int | None:
    """The span whose counts a quantity describes. None means the report's own window, as for
    `usual`, whose span is only the history to compare with."""
    return None if quantity.definition.needs is Needs.PAST else quantity.span


class ReportBatch:
    """One report for each item of `counts`. A batch may be empty.

    `Alerts` fills in `alert_states` and `changes`. Counts are integers, except under `decay` or
    with `is_fractional`.
    """

    def __init__(
        self,
        spec: Spec,
        items: Iterable[Item],
        *,
        is_fractional: bool = False,
    ) -> None:
        self.spec = spec
        self.forgotten: list[tuple[int, Forgotten]] = []  # each with the index of the next report
        self.alert_states: dict[str, Sequence[str | None]] = {}
        self.changes: list[Transition] = []
        parts: list[Part] = []
        length = 0
        for item in items:
            if isinstance(item, Forgotten):
                self.forgotten.append((length, item))
            else:
                parts.append(item)
                length += len(item)
        dtype = np.float64 if is_fractional or spec.halflife else np.int64
        self.counts: Rows = joined(parts, dtype)
        self._values: dict[Measure, NDArray[np.float64]] = {}
        self._stand_ins: dict[Comparison, NDArray[np.float64]] = {}
        self._posteriors: dict[int | None, Posterior | PosteriorSet] = {}
        self._by_span: dict[int | None, _Counts] = {}
        if spec.counts:  # Spark's sums may each be under the limit, and together over it
            _, successes, failures = self._counts(None)
            check_trials(np.add(successes, failures, dtype=float).max(initial=0))

    @property
    def groups(self) -> list[Group]:
        return self.counts.groups

    @cached_property
    def frame(self) -> pl.DataFrame:
        """The reports as a table. Each row, written as JSON, is one output message."""
        if not self.counts:
            return pl.DataFrame()
        return pl.DataFrame({each.name: self._column(each) for each in report_columns(self.spec)})

    @property
    def transitions(self) -> list[Transition]:
        """The changes of alerts that go to topics, files and the log."""
        return [change for change in self.changes if change.is_announced]

    def alert_frames(self, changes: Sequence[Transition] | None = None) -> Iterator[pl.DataFrame]:
        return alert_frames(self.spec, self.frame, self.transitions if changes is None else changes)

    def holds(self, condition: Condition, *, hides_empty: bool = False) -> list[bool]:
        """Whether the condition is true in each report. Unknown is not true.

        With `hides_empty`, the measures of an empty window or span are unknown, not the prior's.
        """
        return self._truth(condition, hides_empty).to_list()

    def where(self, condition: Condition, *, hides_empty: bool = False) -> NDArray[np.bool_]:
        """Like `holds`, but returns a NumPy array."""
        return self._truth(condition, hides_empty).to_numpy() if self.counts else np.zeros(0, bool)

    def _truth(self, condition: Condition, hides_empty: bool) -> pl.Series:
        """Evaluate a condition. Once an `and` is false in every report, skip the rest of it."""
        if isinstance(condition, And | Or) and len(self.counts) >= _MANY_REPORTS:
            truth = self._truth(condition.operands[0], hides_empty)
            for operand in condition.operands[1:]:
                if isinstance(condition, Or):
                    truth = truth | self._truth(operand, hides_empty)
                elif truth.any():
                    truth = truth & self._truth(operand, hides_empty)
            return truth
        if isinstance(condition, Comparison) and (found := self._screened(condition)):
            return holds(condition, {condition.subject: self._reading(*found, hides_empty)})
        read = dict.fromkeys(subjects(condition))
        given = {subject: self.values(subject, hides_empty=hides_empty) for subject in read}
        return holds(condition, given)

    def _screened(self, comparison: Comparison) -> tuple[Measure, NDArray[np.float64]] | None:
        """If a probability is only compared with a threshold and never reported, return cheaper
        stand-in values that fall on the same side of the threshold. Otherwise return None."""
        subject, threshold = comparison.subject, comparison.value
        if not (isinstance(subject, Reading) and isinstance(threshold, int | float)):
            return None
        measure = subject.measure
        if measure.name not in SCREENED or len(self.counts) < _MANY_REPORTS:
            return None
        if any(measure == item.measure for item in self.spec.report):
            return None
        if comparison not in self._stand_ins:
            find = partial(screened, measure, threshold)
            self._stand_ins[comparison] = self._posterior(measure.span).each(find)
        return measure, self._stand_ins[comparison]

    def reads_empty(self, condition: Condition) -> NDArray[np.bool_]:
        """For each report, whether the condition reads a window or span that has no events."""
        is_empty = np.zeros(len(self.counts), bool)
        for span in set(map(_judged, quantities(condition))) if self.spec.window else ():
            is_empty |= self._counts(span).trials == 0
        return is_empty

    def rule(self, builtin: str) -> Rule:
        """A built-in condition, applied to these reports."""
        return RULES[builtin](self)

    def outcomes(self, span: int | None) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Each report's successes and failures in a span (None: the window), after weighting."""
        _, successes, failures = self._evidence(span)
        return successes.astype(float), failures.astype(float)

    @cached_property
    def budgets(self) -> NDArray[np.float64]:
        """The share of events that each report's key may fail, by its objective."""
        return self._priors.budgets()

    def _column(self, column: Column) -> pl.Series:
        spec, length = self.spec, len(self.counts)
        match column.source or column.name:
            case Count() as count:
                return self.values(count)
            case Measure() as measure:
                return frames.shaped(self._measure(measure), measure.definition.shape, spec)
            case "key":
                return frames.keys(spec, self._keys)
            case "window" if spec.window:
                return frames.bounds(spec.window, self.counts.windows)
            case "alerts":
                states = [self.values(AlertState(alert.name)) for alert in spec.alerts]
                return frames.struct(states, length)
        return frames.repeated({"spec": spec.name, "revision": spec.revision}[column.name], length)

    def values(self, subject: Subject, *, hides_empty: bool = False) -> pl.Series:
        match subject:
            case Count(name, span):
                return pl.Series(name, getattr(self._counts(span), {"n": "trials"}.get(name, name)))
            case Field(name):
                index = self.spec.key_fields.index(subject)
                return pl.Series(name, [key[index] for key in self._keys], pl.String)
            case AlertState(name):
                states = pl.Series(name, self.alert_states[name], pl.String)
                span = next((a.usual_over for a in self.spec.alerts if a.name == name), None)
                if hides_empty and span:  # with no usual rate yet, `ok` becomes unknown
                    is_unjudged = pl.Series(np.isnan(usual_of(self, span)[0]))
                    return states.set(is_unjudged & states.eq_missing("ok"), None)
                return states
            case Reading(measure, part):
                values = self._measure(measure)
                values = values if part is None else values[:, part]
                return self._reading(measure, values, hides_empty)

    def _reading(
        self, measure: Measure, values: NDArray[np.float64], hides_empty: bool
    ) -> pl.Series:
        if hides_empty:
            values = np.where(self._evidence(_judged(measure)).trials == 0, np.nan, values)
        return pl.Series(values, nan_to_null=True)

    def _measure(self, measure: Measure) -> NDArray[np.float64]:
        """The measure's value in each report, or NaN where it is undefined or infinite."""
        if measure not in self._values:
            span, needs = measure.span, measure.definition.needs
            if span and needs is Needs.PAST:
                values = evaluate_usual(self, span)
            elif span and needs is Needs.STEPS:
                values = evaluate_change(self._posterior(span), list(self._steps(span)))
            elif measure.name == "srm" and weighed_by(self.spec):
                values = evaluate(measure, self._posterior_of(self._assignments()))
            else:
                values = evaluate(measure, self._posterior(span))
            self._values[measure] = np.where(np.isfinite(values), values + 0.0, np.nan)  # no -0.0
        return self._values[measure]

    def _steps(self, span: int) -> Iterator[NDArray[np.int64]]:
        window = self.spec.window
        for each in self.counts:
            assert window
            assert each.steps is not None
            yield each.steps[each.steps[:, 0] >= window.step_of(window.end(each.window) - span)]

    def _counts(self, span: int | None) -> _Counts:
        if span not in self._by_span:
            place = None if span is None else self.spec.spans.index(span)
            events, successes, failures = self.counts.tallies(place).T
            self._by_span[span] = _Counts(events > 0, successes, failures)
        return self._by_span[span]

    def _posterior(self, span: int | None) -> Posterior | PosteriorSet:
        if span not in self._posteriors:
            self._posteriors[span] = self._posterior_of(self._evidence(span))
        return self._posteriors[span]

    def _posterior_of(self, counts: _Counts) -> Posterior | PosteriorSet:
        has_events, successes, failures = counts
        return self._priors.posterior(
            successes.astype(float), failures.astype(float), self._arms(has_events)
        )

    def _evidence(self, span: int | None) -> _Counts:
        """The counts that measures use: the effective ones under `stratify` or `cluster`."""
        return self._effective if weighed_by(self.spec) else self._counts(span)

    @cached_property
    def _effective(self) -> _Counts:
        successes, failures = np.array([each.evidence for each in self.counts]).reshape(-1, 2).T
        return _Counts(successes + failures > 0, successes, failures)

    def _assignments(self) -> _Counts:
        """The counts for `srm`, the test of the traffic split. A whole cluster goes to one arm, so
        the arms' shares vary as if there were fewer trials. The counts are scaled down to match."""
        counts = self._counts(None)
        group = np.repeat(np.arange(len(self.groups)), list(map(len, self.groups)))
        bunches = np.array([each.effective.bunch if each.effective else 1 for each in self.counts])
        trials = counts.trials.astype(float)
        bunch = group_totals(group, trials * bunches) / group_totals(group, trials).clip(min=1)
        bunch = bunch.clip(min=1)
        return _Counts(counts.has_events, counts.successes / bunch, counts.failures / bunch)

    @property
    def _keys(self) -> list[Key]:
        return self.counts.row_keys

    @cached_property
    def _priors(self) -> KeyPriors:
        return KeyPriors(self.spec, self.counts.keys).take(self.counts.key_places)

    def _arms(self, has_events: NDArray[np.bool_]) -> Arms | None:
        compare = self.spec.compare
        if compare is None:
            return None
        sizes = self.counts.group_sizes
        group = np.repeat(np.arange(len(sizes)), sizes)
        is_baseline = np.array([key[-1] == compare.baseline for key in self._keys], bool)
        listed, shares = set(compare.arms or ()), None
        if listed:
            planned: dict[str | None, float] = dict(self.spec.split)
            shares = np.array([planned.get(key[-1], 1 / len(listed)) for key in self._keys])
        # Don't compare an arm that has no events, since it would win or lose on its prior alone.
        compared = np.where(has_events, group, -1)
        return Arms(compared, is_baseline, max(2, len(listed)), group, shares)
