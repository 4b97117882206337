"""The rule behind each built-in alert condition. docs/objectives.md describes them."""

from functools import cached_property
from typing import Any

import numpy as np

from bbstream.bayes.arrays import Bools, Floats
from bbstream.bayes.burning import FAST_BURNS, SLOW_BURN, Burn, Counts
from bbstream.bayes.incident import Incident
from bbstream.engine.counts import Tally
from bbstream.engine.rows import Tallies
from bbstream.engine.rule import Rule
from bbstream.engine.timelines import Timelines
from bbstream.engine.usual import AboveUsual, BelowUsual
from bbstream.spec.builtins import (
    ABOVE_USUAL,
    BELOW_USUAL,
    BURNING_FAST,
    BURNING_SLOWLY,
    GONE_QUIET,
)

_AT_REST = False, None  # the (is firing, memory) state of a key with no alert history


class BurnRule(Rule):
    """A rule that fires when any of its `burns`, the tests of error budget use, holds."""

    burns: tuple[Burn, ...]

    def burn_at(self, row: int) -> Burn | None:
        held = zip(self.burns, self._held, strict=True)
        return next((burn for burn, rows in held if rows[row]), None)

    def _tally(self, row: int, place: int) -> Tally:
        """A row's counts in one of the rule's spans."""
        return tuple(self._tallies[place][row].tolist())

    @cached_property
    def _tallies(self) -> list[Tallies]:
        spans = self._batch.spec.spans
        return [self._batch.counts.tallies(spans.index(span)) for span in self.spans]

    @cached_property
    def _held(self) -> list[Bools]:
        """For each of the `burns` tests, which reports meet it."""
        return [burn.holds(self._counts, self._batch.budgets) for burn in self.burns]

    def wakes(self) -> Bools:
        return np.asarray(np.any(self._held, axis=0))

    def _counts(self, place: int) -> Counts:
        return self._batch.outcomes(self.spans[place])


class BurningFast(BurnRule):
    """Evaluates `burning fast`. While a key's page is open, its memory is an `Incident`. After that
    it is the count of failures since the page ended, so that old failures can't page again."""

    name = BURNING_FAST
    burns = FAST_BURNS

    def follow(
        self, lines: Timelines, was_firing: Bools, memories: list[Any]
    ) -> tuple[Bools, list[Any]]:
        wakes, every = lines.wakes.tobytes(), b"\1" * len(lines.rows)

        def step(position: int, state: tuple[bool, Any]) -> tuple[tuple[bool, Any], int, bytes]:
            if state != _AT_REST or wakes[position]:
                state = self._step(lines.rows.item(position), wakes[position] > 0, *state)
            return state, state[0], wakes if state == _AT_REST else every

        codes, lasts = lines.walk(list(zip(was_firing.tolist(), memories, strict=True)), step)
        return codes > 0, [memory for _, memory in lasts]

    def _step(self, row: int, is_burning: bool, is_firing: bool, memory: Any) -> tuple[bool, Any]:
        """Whether the key is firing after this row, and its new memory."""
        if is_firing:
            return self._go_on(row, memory)
        failures = self._tally(row, -1)[2]
        if memory is not None:
            memory += self._batch.counts.added.item(row, 2)
        counted = failures if memory is None else min(failures, memory)
        if is_burning and (counted == failures or self._fires_on(row, counted)):
            return True, self._incident(row, counted).saved()
        return False, None if counted == failures else counted

    def _go_on(self, row: int, memory: Any) -> tuple[bool, Any]:
        if memory is None:  # the page opened under another condition, before an edit
            return True, self._incident(row, self._tally(row, -1)[2]).saved()
        if not self._has_new_trials[row]:
            return True, memory
        end, (budget, limit) = self._end(row), self._rates(row)
        incident = Incident.restored(memory, budget, limit)
        incident.add(end - self._window.step, *self._batch.counts.added[row, 1:].tolist())
        # Check the short span too, since a recovery that is healthy overall may end in failures.
        _, successes, failures = self._tally(row, self.burns[0].short)
        if failures <= limit * (successes + failures) and incident.is_over(end):
            return False, 0
        return True, incident.saved()

    def _fires_on(self, row: int, most_failures: int) -> bool:
        """Whether the report would still fire with each span's failures capped at this many."""

        def counts(place: int) -> Counts:
            _, successes, failures = self._tally(row, place)
            return np.array([successes], float), np.array([min(failures, most_failures)], float)

        budget = self._batch.budgets[row : row + 1]
        return any(burn.holds(counts, budget)[0] for burn in self.burns)

    def _incident(self, row: int, most_failures: int) -> Incident:
        end = self._end(row)
        tallies = ((span, self._tally(row, place)) for place, span in enumerate(self.spans))
        spans = [(end - span, tally[1], min(tally[2], most_failures)) for span, tally in tallies]
        return Incident.found_in(spans, *self._rates(row))

    def _end(self, row: int) -> int:
        return int(self._window.end(self._batch.counts.windows.item(row)))

    def _rates(self, row: int) -> tuple[float, float]:
        """The failure rate that the report's objective allows, and the lowest one that pages."""
        return self._batch.budgets.item(row), self._limits.item(row)

    @cached_property
    def _limits(self) -> Floats:
        return self.burns[-1].limit(self._batch.budgets)


class BurningSlowly(BurnRule):
    """Evaluates `burning slowly`. The alert ends once the long span's counts make a slow burn less
    likely than not."""

    name = BURNING_SLOWLY
    burns = (SLOW_BURN,)

    def follow(
        self, lines: Timelines, was_firing: Bools, memories: list[Any]
    ) -> tuple[Bools, list[Any]]:
        successes, failures = (each[lines.rows] for each in self._counts(SLOW_BURN.long))
        is_likely = SLOW_BURN.is_likely((successes, failures), self._batch.budgets[lines.rows])
        goes_on = is_likely | ~self._has_new_trials[lines.rows]
        return lines.latch(lines.wakes, goes_on, was_firing), memories


class GoneQuiet(Rule):
    """Evaluates `gone quiet` from each report's `silence`. `Windows` works that out as it closes
    each window, because the result also decides for how long a silent key is reported."""

    name = GONE_QUIET

    def follow(
        self, lines: Timelines, was_firing: Bools, memories: list[Any]
    ) -> tuple[Bools, list[Any]]:
        return lines.latch(lines.wakes, ~self._has_new_trials[lines.rows], was_firing), memories

    def wakes(self) -> Bools:
        return self._batch.counts.is_silent


RULES: dict[str, type[Rule]] = {
    BURNING_FAST: BurningFast,
    BURNING_SLOWLY: BurningSlowly,
    GONE_QUIET: GoneQuiet,
    BELOW_USUAL: BelowUsual,
    ABOVE_USUAL: AboveUsual,
}
