"""The counts of each span, as windows close."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bbstream.bayes.arrays import Bools, Ints
from bbstream.engine.counts import Key, Tally
from bbstream.engine.history import History, Horizon, span_start
from bbstream.engine.panes import Taken
from bbstream.engine.rows import Tallies
from bbstream.spec.conditions import longest_change
from bbstream.spec.model import Spec, Window


class Spans:
    """Moves each step's counts into the history when its window closes, and reads spans there."""

    def __init__(self, spec: Spec, window: Window) -> None:
        self.history = History()
        self._step = window.step
        self._width = window.size // window.step
        self.edit(spec)

    def __bool__(self) -> bool:
        return bool(self._lengths)

    @property
    def needs_arrivals(self) -> bool:
        return bool(self) and self._width > 1

    @property
    def outlast_reports(self) -> bool:
        """Whether a silent key's history must be kept after its reports stop, because a gate reads
        a longer span than any report or alert does."""
        return bool(self) and self._lengths[-1] > self._own

    @property
    def needs_steps(self) -> bool:
        return bool(self._stepwise)

    def edit(self, spec: Spec) -> None:
        self._lengths = [span // self._step for span in spec.spans]
        self._own = spec.longest_span // self._step
        self._stepwise = longest_change((*spec.quantities(), *spec.gated)) // self._step

    def close(
        self, keys: Sequence[Key], windows: range, tallies: Tallies, taken: Taken
    ) -> tuple[Tallies, Tallies]:
        """Move closed windows' steps into the history. Only the first window has late steps.

        Return what was added, by window and key, and the counts by span, window and key.
        """
        added = tallies if taken.newest_steps is None else taken.newest_steps
        for place, step, tally in taken.late:
            self.history.add(keys[place], step, tally)
        self.history.extend(keys, windows.start + self._width - 1, added)
        ends = np.arange(windows.start, windows.stop) + self._width
        spans = self._ending_at(keys, ends)
        for place, _, tally in taken.late:
            added[0, place] += tally
        return added, spans

    def age(self, keys: Sequence[Key], window: int) -> None:
        """Merge or drop the keys' history that this window and later ones no longer need."""
        horizon = Horizon.at(window + self._width, self._lengths[-1])
        for key in keys:
            self.history.age(key, horizon)

    def drop_through(self, key: Key, window: int) -> None:
        """Drop the steps that this window and earlier ones added, unless a gate reads them."""
        if not self.outlast_reports:
            self.history.age(key, Horizon.without(window + self._width))

    def counts(self, key: Key, window: int) -> tuple[Tally, ...]:
        spans = self._ending_at([key], np.array([window + self._width]))
        return tuple(map(tuple, spans[:, 0, 0].tolist()))

    def steps(self, key: Key, window: int) -> NDArray[np.int64]:
        end = window + self._width
        return self.history.steps(key, end - self._stepwise, end)

    def hold_events(self, spans: Tallies) -> Bools | bool:
        """Whether any span of the spec has events. A span that only a gate reads doesn't count."""
        return bool(self._own) and spans[self._lengths.index(self._own), ..., 0] != 0

    def _ending_at(self, keys: Sequence[Key], ends: Ints) -> Tallies:
        starts = np.array([span_start(ends, length) for length in self._lengths])
        return self.history.between(keys, starts, ends)
