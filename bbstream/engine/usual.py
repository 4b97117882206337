"""Compares a key's window with the rate learnt from its own past, for the measure `usual` and the
conditions `below usual` and `above usual`. docs/usual.md has the method."""

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bbstream.bayes.arrays import Bools, Floats, Ints
from bbstream.bayes.beta_binomial import at_least, central_range
from bbstream.bayes.usual import Usual, shapes
from bbstream.bayes.usual_departure import IS_FIRING, WATCH_SIZE, Judge, Streak, is_sure
from bbstream.engine.protocols import as_bytes
from bbstream.engine.rule import Departure, Rule
from bbstream.engine.timelines import Timelines
from bbstream.engine.usual_past import layout_of
from bbstream.spec.builtins import ABOVE_USUAL, BELOW_USUAL
from bbstream.spec.durations import format_duration
from bbstream.spec.model import Alert, Spec

if TYPE_CHECKING:
    from bbstream.engine.batch import ReportBatch

_TAIL = 0.025
_WATCH = f"S{8 * WATCH_SIZE}"


def usual_of(batch: "ReportBatch", span: int) -> Floats:
    """The reports' `Usual` values, one array row per field. NaN means too little history."""
    return batch.counts.usual(batch.spec.usual_spans.index(span)).T


def evaluate_usual(batch: "ReportBatch", span: int) -> Floats:
    """The `usual` measure (mean, low, high, p) for each report. An empty window has only a mean."""
    alpha, beta = shapes(*usual_of(batch, span)[:2])
    # Round the counts, since a gate may share out rejected records among keys in fractions.
    successes, failures = np.rint(batch.outcomes(None))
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
    lengths = spec.window.size, layout.shortest_past, max(span, layout.shortest_past)
    size, shortest, longest = map(format_duration, lengths)  # at least two windows are always kept
    return (
        f"A key needs {shortest} of history, with events in {layout.windows} windows of {size} "
        f"in the last {longest}."
    )


class BelowUsual(Rule):
    """Fires if a key's rate is below usual, in one window or summed over a run of bad windows."""

    name = BELOW_USUAL

    def of(self, alert: Alert) -> Self:
        assert alert.usual_over
        self._span = alert.usual_over
        self._judge = Judge.of(self._window.size, self._window.step, self._span)
        return self

    def wakes(self) -> Bools:
        return self._fires_alone | self._windows(slice(None)).leans()

    def follow(
        self, lines: Timelines, was_firing: Bools, memories: list[Any]
    ) -> tuple[Bools, list[Any]]:
        """A key's memory is its `Judge` state as bytes, without the firing flag or end zeros."""
        dumped = [as_bytes(memory) if memory else b"" for memory in memories]
        firsts = np.array(dumped, _WATCH).view("<f8").reshape(-1, WATCH_SIZE)
        firsts[:, IS_FIRING] = was_firing
        watches = lines.scan(firsts, self._step)
        lasts = watches[lines.lasts].astype("<f8", copy=False)
        lasts[:, IS_FIRING] = 0
        dumped = lasts.view(_WATCH).ravel().tolist()
        return watches[:, IS_FIRING] > 0, [each or None for each in dumped]

    def _step(self, rows: Ints, watches: Floats) -> Floats:
        ends = self._window.end(self._batch.counts.windows[rows])
        return self._judge.step(watches.T, self._windows(rows), ends, self._fires_alone[rows]).T

    def _windows(self, rows: Ints | slice) -> Streak:
        trials, count, *usual = self._columns[:, rows]
        return self._judge.window(trials, count, Usual(*usual))

    def departure_at(self, row: int) -> Departure | None:
        successes, failures, mean = self._figures[:3, row].tolist()
        if not (trials := successes + failures) or math.isnan(mean):
            return None
        return Departure(successes / trials, 1 - mean, int(trials))

    @cached_property
    def _fires_alone(self) -> Bools:
        trials, count, mean, variance, *_ = self._columns
        return is_sure(count, trials, mean, variance, self._judge.chance)

    @cached_property
    def _figures(self) -> Floats:
        """Each report's successes, failures and `Usual`."""
        return np.vstack([*self._batch.outcomes(None), usual_of(self._batch, self._span)])

    @cached_property
    def _columns(self) -> Floats:
        """Each report's trials, failures and `Usual`. `AboveUsual` swaps in the successes."""
        successes, failures, *usual = self._figures
        return np.array([successes + failures, failures, *usual])


class AboveUsual(BelowUsual):
    name = ABOVE_USUAL

    @cached_property
    def _columns(self) -> Floats:
        successes, failures, mean, *variances = self._figures
        return np.array([successes + failures, successes, 1 - mean, *variances])
