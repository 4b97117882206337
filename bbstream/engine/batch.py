"""Reports that are made together. A measure is computed once for them all, whoever asks for it."""

from functools import cached_property, lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from bbstream.bayes import Arms, Posterior, PosteriorSet, evaluate, posteriors
from bbstream.engine import frames
from bbstream.engine.counts import Group
from bbstream.engine.steps import check_trials
from bbstream.errors import BbstreamError
from bbstream.events.conditions import CompiledCondition
from bbstream.spec.columns import ALERT_COLUMNS, Column, report_columns
from bbstream.spec.conditions import AlertState, Condition, Count, Field, Reading, Subject, subjects
from bbstream.spec.measures import Measure
from bbstream.spec.model import Spec

MAX_ARMS = 1_000


class Transition(NamedTuple):
    """An alert's change to or from `firing`, in one of a batch's reports."""

    row: int
    alert: str
    state: str
    previous: str


class ReportBatch:
    """One report for each of `counts`. The engine's alerts fill in their states and transitions."""

    def __init__(self, spec: Spec, groups: list[Group]) -> None:
        self.spec = spec
        self.counts = list(chain.from_iterable(groups))
        self.alert_states: dict[str, list[str]] = {}
        self.transitions: list[Transition] = []
        self._sizes = [len(group) for group in groups]
        self._values: dict[Measure, NDArray[np.float64]] = {}
        if spec.counts:  # sums from several places may pass the limit that each of them kept
            check_trials(max(each.successes + each.failures for each in self.counts))
        dtype = np.int64 if spec.halflife is None else np.float64
        self._successes = np.array([each.successes for each in self.counts], dtype)
        self._failures = np.array([each.failures for each in self.counts], dtype)

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def frame(self) -> pl.DataFrame:
        """The reports as a table, whose rows written as JSON are the wire format."""
        return pl.DataFrame({each.name: self._column(each) for each in report_columns(self.spec)})

    @property
    def alert_frame(self) -> pl.DataFrame:
        """For each transition, its report and what changed."""
        schema = dict.fromkeys(ALERT_COLUMNS, pl.String)
        changes = pl.DataFrame([change[1:] for change in self.transitions], schema, orient="row")
        rows = pl.Series([change.row for change in self.transitions], dtype=pl.UInt32)
        return self.frame[rows].hstack(changes)

    def holds(self, condition: Condition, *, hides_empty: bool = False) -> list[bool]:
        """Whether the condition is true in each report. Unknown is not true.

        With `hides_empty`, the measures of a report with no events are unknown, not the prior's.
        """
        given = {subject: self._subject(subject) for subject in dict.fromkeys(subjects(condition))}
        if hides_empty:
            is_empty = pl.Series([each.events == 0 for each in self.counts])
            measured = (subject for subject in given if isinstance(subject, Reading))
            given |= {subject: given[subject].set(is_empty, None) for subject in list(measured)}
        compiled = _compiled(condition, repr(condition))
        return compiled.evaluate(compiled.read(given)).fill_null(False).to_list()

    def _column(self, column: Column) -> pl.Series:
        spec, length = self.spec, len(self)
        match column.source or column.name:
            case Count() as count:
                return self._subject(count)
            case Measure() as measure:
                return frames.shaped(self._measure(measure), measure.definition.shape)
            case "key":
                return frames.struct([self._subject(field) for field in spec.key_fields], length)
            case "window" if spec.window:
                return frames.bounds(spec.window, [each.window for each in self.counts])
            case "alerts":
                states = [self._subject(AlertState(alert.name)) for alert in spec.alerts]
                return frames.struct(states, length)
        text = {"spec": spec.name, "revision": spec.revision}[column.name]
        return pl.Series([text]).new_from_index(0, length)

    def _subject(self, subject: Subject) -> pl.Series:
        match subject:
            case Count(name):
                named = {"successes": self._successes, "failures": self._failures}
                return pl.Series(name, named.get(name, self._successes + self._failures))
            case Field(name):
                index = self.spec.key_fields.index(subject)
                return pl.Series(name, [each.key[index] for each in self.counts], pl.String)
            case AlertState(name):
                return pl.Series(name, self.alert_states[name], pl.String)
            case Reading(measure, part):
                values = self._measure(measure)
                return pl.Series(values if part is None else values[:, part], nan_to_null=True)

    def _measure(self, measure: Measure) -> NDArray[np.float64]:
        """One row per report, NaN where the value is undefined or infinite."""
        if measure not in self._values:
            values = evaluate(measure, self._posterior)
            self._values[measure] = np.where(np.isfinite(values), values + 0.0, np.nan)  # no -0.0
        return self._values[measure]

    @cached_property
    def _posterior(self) -> Posterior | PosteriorSet:
        successes, failures = self._successes.astype(float), self._failures.astype(float)
        choice = np.zeros(len(self), np.intp)
        return posteriors([self.spec.prior], choice, successes, failures, self._arms())

    def _arms(self) -> Arms | None:
        compare = self.spec.compare
        if compare is None:
            return None
        if max(self._sizes, default=0) > MAX_ARMS:
            raise BbstreamError(
                f"`compare {compare.field.name}` has more than {MAX_ARMS:,} arms. "
                'List the ones to compare with `in ("A", "B")`, or use `by`.'
            )
        group = np.repeat(np.arange(len(self._sizes)), self._sizes)
        # An arm with no events in a window would win or lose on its prior alone.
        has_events = np.array([each.events > 0 for each in self.counts], bool)
        is_baseline = np.array([each.key[-1] == compare.baseline for each in self.counts], bool)
        return Arms(
            np.where(has_events, group, -1), is_baseline, max(2, len(set(compare.arms or ())))
        )


@lru_cache(maxsize=256)
def _compiled(condition: Condition, _text: str) -> CompiledCondition:
    """The text keeps `== 1` apart from `== true`, which Python takes for equal."""
    return CompiledCondition(condition)
