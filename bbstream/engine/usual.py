"""The measure `usual`, and the rules `below usual` and `above usual`. See docs/usual.md."""

import math
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bbstream.bayes.arrays import Bools, Floats
from bbstream.bayes.beta_binomial import at_least, central_range
from bbstream.bayes.usual import Usual, shapes
from bbstream.bayes.usual_departure import AT_REST, Judge, Stretch, Watch, is_sure, leans
from bbstream.engine.rule import Departure, Rule
from bbstream.engine.usual_past import layout_of
from bbstream.spec.builtins import ABOVE_USUAL, BELOW_USUAL
from bbstream.spec.durations import format_duration
from bbstream.spec.model import Alert, Spec

if TYPE_CHECKING:
    from bbstream.engine.batch import ReportBatch

_TAIL = 0.025


def usual_of(batch: "ReportBatch", span: int) -> Floats:
    """A row for each part of the reports' `Usual`. It is NaN while there is too little history."""
    return batch.counts.usual(batch.spec.usual_spans.index(span)).T


def evaluate_usual(batch: "ReportBatch", span: int) -> Floats:
    """Each report's mean, low, high and p. An empty window has only the mean."""
    alpha, beta = shapes(*usual_of(batch, span)[:2])
    successes, failures = np.rint(batch.outcomes(None))  # a gate shares out rejects in fractions
    values = np.full((len(alpha), 4), np.nan)
    values[:, 0] = alpha / (alpha + beta)
    if (rows := (alpha > 0) & (successes + failures > 0)).any():
        trials, alpha, beta = (successes + failures)[rows], alpha[rows], beta[rows]
        values[rows, 1:3] = central_range(trials, alpha, beta, _TAIL) / trials[:, None]
        values[rows, 3] = at_least(failures[rows], trials, beta, alpha)
    return values


def history_needed(spec: Spec, span: int) -> str:
    """A sentence that says when a key's `usual` stops being null."""
    assert spec.window
    layout = layout_of(span, spec.window)
    size, shortest, longest = map(format_duration, (spec.window.size, layout.shortest_past, span))
    return (
        f"A key needs {shortest} of history, with events in {layout.windows} windows of {size} "
        f"in the last {longest}."
    )


class BelowUsual(Rule):
    """Fires if a key's rate is below usual. It sums the bad windows until the rate is back."""

    name = BELOW_USUAL

    def of(self, alert: Alert) -> Self:
        assert alert.usual_over
        self._span = alert.usual_over
        self._judge = Judge.of(self._window.size, self._window.step, self._span)
        self._proofs: dict[Stretch, bool] = {}
        return self

    @cached_property
    def needs_step(self) -> Bools:
        trials, count, mean = self._columns[:3]
        return self.may_fire | leans(count, trials, mean)

    def step(self, row: int, is_firing: bool, memory: Any) -> tuple[bool, Any]:
        *sums, now, is_sure = self._steps[row].tolist()
        if not (window := Stretch._make(sums)).trials:
            return is_firing, memory
        if math.isnan(window.expected):  # with no usual rate, nothing can be said to depart from it
            return False, None
        before = Watch.restored(memory) if memory else AT_REST
        watch = self._judge.step(
            before,
            window,
            int(now),
            is_firing=is_firing,
            is_sure=is_sure > 0,
            is_proof=partial(self._is_proof, row),
        )
        return (watch.recovery is not None, watch) if watch else (False, None)

    def _is_proof(self, row: int, stretch: Stretch) -> bool:
        """Whether the stretch fires. Later keys in the same window are judged with it, and cached.

        An outage of many quiet keys would otherwise take an exact tail for each in turn.
        """
        if stretch not in self._proofs:
            rows, stretches = self._batch.counts, [stretch]
            for later in range(row + 1, rows.windows.searchsorted(rows.windows[row], "right")):
                memory = self.memories.get(rows.keys[rows.key_places.item(later)])
                if memory and (watch := Watch.restored(memory)).recovery is None:
                    stretches.append(watch.trouble.plus(Stretch(*self._steps[later, :-2].tolist())))
            self._proofs = self._judge.proofs(stretches)
        return self._proofs[stretch]

    def departure_at(self, row: int) -> Departure | None:
        successes, failures, mean = self._figures[:3, row].tolist()
        if not (trials := successes + failures) or math.isnan(mean):
            return None
        return Departure(successes / trials, 1 - mean, int(trials))

    def _find(self) -> Bools:
        trials, count, mean, variance, *_ = self._columns
        return is_sure(count, trials, mean, variance, self._judge.chance)

    @cached_property
    def _steps(self) -> Floats:
        """A row for each report: its window as a `Stretch`, its end, and whether it fires alone."""
        trials, count, *usual = self._columns
        window = self._judge.window(trials, count, Usual(*usual))
        ends = self._window.end(self._batch.counts.windows)
        return np.column_stack(np.broadcast_arrays(*window, ends, self.may_fire))

    @cached_property
    def _figures(self) -> Floats:
        """Each report's successes, failures and `Usual`."""
        return np.vstack([*self._batch.outcomes(None), usual_of(self._batch, self._span)])

    @cached_property
    def _columns(self) -> Floats:
        """Each report's trials, then the count and the `Usual` of the outcome that is watched."""
        successes, failures, *usual = self._figures
        return np.array([successes + failures, failures, *usual])


class AboveUsual(BelowUsual):
    name = ABOVE_USUAL

    @cached_property
    def _columns(self) -> Floats:
        successes, failures, mean, *variances = self._figures
        return np.array([successes + failures, successes, 1 - mean, *variances])
