"""The numbers behind a chunk of reports. A measure is computed once, whoever asks for it."""

from functools import cached_property
from itertools import chain

import numpy as np
import polars as pl
from numpy.typing import NDArray

from bbstream.bayes import Arms, Posterior, evaluate
from bbstream.engine.moments import Group
from bbstream.errors import BbstreamError
from bbstream.events.conditions import matches
from bbstream.spec.conditions import AlertState, Condition, Count, Field, Reading, Subject, subjects
from bbstream.spec.measures import Measure
from bbstream.spec.model import Spec

MAX_ARMS = 1_000


class Sheet:
    def __init__(self, spec: Spec, groups: list[Group]) -> None:
        self.spec = spec
        self.moments = list(chain.from_iterable(groups))
        self.alert_states: dict[str, list[str]] = {}
        self._sizes = [len(group) for group in groups]
        self._values: dict[Measure, NDArray[np.float64]] = {}
        counts = np.int64 if spec.halflife is None else np.float64
        self._successes = np.array([moment.successes for moment in self.moments], counts)
        self._failures = np.array([moment.failures for moment in self.moments], counts)

    def __len__(self) -> int:
        return len(self.moments)

    @cached_property
    def posterior(self) -> Posterior:
        successes, failures = self._successes.astype(float), self._failures.astype(float)
        return Posterior(self.spec.prior, successes, failures, self._arms())

    def values(self, measure: Measure) -> NDArray[np.float64]:
        """One row per report, NaN where the value is undefined or infinite."""
        if measure not in self._values:
            values = evaluate(measure, self.posterior)
            self._values[measure] = np.where(np.isfinite(values), values + 0.0, np.nan)  # no -0.0
        return self._values[measure]

    def column(self, subject: Subject) -> pl.Series:
        match subject:
            case Count(name):
                named = {"successes": self._successes, "failures": self._failures}
                return pl.Series(name, named.get(name, self._successes + self._failures))
            case Field(name):
                index = self.spec.key_fields.index(subject)
                return pl.Series(name, [moment.key[index] for moment in self.moments], pl.String)
            case AlertState(name):
                return pl.Series(name, self.alert_states[name], pl.String)
            case Reading(measure, part):
                values = self.values(measure)
                return pl.Series(values if part is None else values[:, part], nan_to_null=True)

    def holds(self, condition: Condition, *, on_counts_alone: bool = False) -> list[bool]:
        """Whether the condition is true in each report. Unknown is not true."""
        names = {subject: str(i) for i, subject in enumerate(dict.fromkeys(subjects(condition)))}
        frame = pl.DataFrame({name: self.column(subject) for subject, name in names.items()})
        if on_counts_alone:
            hidden = (name for subject, name in names.items() if isinstance(subject, Reading))
            frame = frame.with_columns(pl.lit(None, pl.Float64).alias(name) for name in hidden)
        truth = matches(condition, lambda subject: pl.col(names[subject])).fill_null(False)
        return frame.with_columns(truth=truth)["truth"].to_list()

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
        has_events = np.array([moment.events > 0 for moment in self.moments], bool)
        is_baseline = np.array([m.key[-1] == compare.baseline for m in self.moments], bool)
        return Arms(np.where(has_events, group, -1), is_baseline)
