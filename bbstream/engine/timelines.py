"""Sorts a batch's reports by key, so that each key's alert state can be followed in order."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from bbstream.bayes.arrays import Bools, Floats, Ints
from bbstream.engine.counts import Forgotten, Key
from bbstream.engine.numbering import numbered
from bbstream.engine.rows import Rows

_State = TypeVar("_State")


class Timelines:
    """A *timeline* is one key's reports in a batch, in order. A forgotten key starts a new one.

    The timelines are laid end to end, and a *position* is an index into the whole. `wakes` marks
    the reports that may change an `ok` key, and `is_known` the `rows.keys` with alert state. A key
    with neither has no timeline. Partial windows change no alert, so they are left out too.
    """

    def __init__(
        self, rows: Rows, forgotten: Sequence[tuple[int, Forgotten]], wakes: Bools, is_known: Bools
    ) -> None:
        numbers, of_places = numbered(rows.keys)
        keys, width = of_places[rows.key_places], len(rows) + 1
        is_involved = np.zeros(len(numbers), bool)
        is_involved[of_places[is_known]] = is_involved[keys[wakes]] = True
        involved = np.flatnonzero(is_involved[keys] & ~rows.is_partial)
        ranks = np.sort(keys[involved] * width + involved)  # a rank sorts by key and then by row
        keys, self.rows = np.divmod(ranks, width)
        self.wakes: Bools = wakes[self.rows]

        # A *cut* is the rank at which a key is forgotten.
        cuts = np.array([numbers.get(each.key, -1) * width + row for row, each in forgotten], int)
        is_start = np.ones(len(ranks) + 1, bool)
        is_start[1:-1] = keys[1:] != keys[:-1]
        is_start[ranks.searchsorted(cuts)] = True
        self._is_start, bounds = is_start, np.flatnonzero(is_start)
        self.starts, self.lasts = bounds[:-1], bounds[1:] - 1
        self._lines = np.arange(len(self.starts)).repeat(np.diff(bounds))  # by position
        self._places = rows.key_places[self.rows[self.starts]].tolist()
        self.keys: list[Key] = list(map(rows.keys.__getitem__, self._places))

        # For each of `forgotten`, the timeline that it ends, if any.
        lasts = (ranks.searchsorted(cuts) - 1).tolist()
        self.cut_short: list[int | None] = [
            self._lines.item(last) if last >= 0 and keys[last] == cut // width else None
            for cut, last in zip(cuts.tolist(), lasts, strict=True)
        ]
        cuts.sort()  # `_is_return` marks timelines whose key was forgotten earlier in the batch
        of_earlier_keys = cuts.searchsorted(keys[self.starts] * width)
        self._is_return = cuts.searchsorted(ranks[self.starts], "right") > of_earlier_keys

    def firsts(self, states: list[_State], nothing: _State) -> list[_State]:
        """Each timeline's starting state, given the `states` of `rows.keys` before the batch."""
        firsts = list(map(states.__getitem__, self._places))
        for line in np.flatnonzero(self._is_return).tolist():
            firsts[line] = nothing  # the key was forgotten in the meantime
        return firsts

    def before(self, values: NDArray[Any], firsts: NDArray[Any]) -> NDArray[Any]:
        """For each position, the previous position's value, or `firsts` at a timeline's start."""
        shifted = np.empty_like(values)
        shifted[1:], shifted[self.starts] = values[:-1], firsts
        return shifted

    def latch(self, starts: Bools, goes_on: Bools, firsts: Bools) -> Bools:
        """A flag for each position, set where `starts` holds and kept while `goes_on` holds."""
        is_raised = starts.copy()
        is_raised[self.starts] |= firsts & goes_on[self.starts]
        return _filled(is_raised, starts | ~goes_on | self._is_start[:-1])

    def walk(
        self, firsts: Sequence[_State], step: Callable[[int, _State], tuple[_State, int, bytes]]
    ) -> tuple[NDArray[np.int8], list[_State]]:
        """Follow each timeline in Python. Return a code for each position, and the last states.

        `step` takes a position and the state before it. It returns the new state, its code, and a
        flag for every position. The walk jumps to the next flagged one, repeating the code between.
        """
        codes, lasts = np.full(len(self.rows), -1, np.int8), []
        stops = (self.lasts + 1).tolist()
        for start, stop, first in zip(self.starts.tolist(), stops, firsts, strict=True):
            position, state = start, first
            while position >= 0:
                state, codes[position], is_worth_a_step = step(position, state)
                position = is_worth_a_step.find(True, position + 1, stop)
            lasts.append(state)
        return _filled(codes, codes >= 0), lasts

    def scan(self, firsts: Floats, step: Callable[[Ints, Floats], Floats]) -> Floats:
        """Follow the timelines on arrays, and return the state after each position.

        A state is a row of numbers. It is all zeros (at rest) until a report marked in `wakes`.
        `step` takes some rows of the batch and the states before them, and returns the next states.

        One report at a time would be slow. So all marked reports are stepped at once, as if from
        rest, and a report is stepped again whenever the state before it changes. A long incident
        would repeat much work that way, so round n cuts each timeline into groups of n positions,
        and steps only the first waiting report in each.
        """
        states = np.zeros((len(self.rows), firsts.shape[1]))
        is_due = self.wakes.copy()
        is_due[self.starts] |= firsts.any(axis=1)
        waiting = np.flatnonzero(is_due)
        for size in count(1):
            if not len(waiting):
                break
            starts = self.starts[self._lines[waiting]]
            is_taken = np.diff(starts + (waiting - starts) // size, prepend=-1) > 0
            taken = waiting[is_taken]
            before, is_first = states[taken - 1], self._is_start[taken]
            before[is_first] = firsts[self._lines[taken[is_first]]]
            after = step(self.rows[taken], before)
            is_felt = (after != states[taken]).any(axis=1) & ~self._is_start[taken + 1]
            states[taken] = after
            waiting = np.sort(np.append(waiting[~is_taken], taken[is_felt] + 1))
            waiting = waiting[np.diff(waiting, prepend=-1) > 0]
        return states

    def keys_at(self, positions: Ints) -> list[Key]:
        return list(map(self.keys.__getitem__, self._lines[positions].tolist()))


def _filled(values: NDArray[Any], is_given: Bools) -> NDArray[Any]:
    """Forward-fill `values` where `is_given` is false. The first value must be given."""
    given = np.flatnonzero(is_given)
    return values[given].repeat(np.append(given[1:], len(values))[: len(given)] - given)
