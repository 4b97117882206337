"""Turns batches of events into rows of counts by key, slice and time, as `tally` describes."""

from dataclasses import replace

import numpy as np
import polars as pl

from bbstream.bayes.arrays import Floats, Ints
from bbstream.causes.sampling import Sampler
from bbstream.causes.tally import Layout
from bbstream.engine import Engine
from bbstream.events.model import NO_STAMP, Events
from bbstream.events.outcomes import by_outcome
from bbstream.spec.model import Spec


class Trials:
    """Turns events into rows of counts by key, slice and time. On live input it may sample them.

    Times are rounded down to `origin` plus a multiple of `width`. An event with no time gets `now`.
    """

    def __init__(self, spec: Spec, width: int, origin: int = 0, *, is_live: bool = False) -> None:
        self._spec, self._width, self._origin = spec, width, origin
        self.layout = Layout.of(spec)
        self._sampler = Sampler(self.layout) if is_live else None
        self._rises: list[pl.DataFrame] = []
        self._counters: Engine | None = None  # turns samples of counters into their rises
        if spec.is_cumulative:
            plain = replace(spec, window=None, halflife=None, emit=None, report=(), alerts=())
            self._counters = Engine(plain, is_live=is_live)
            self._counters.on_trials = self._rises.append

    def of(self, events: Events, now: int) -> list[pl.DataFrame]:
        spec, sampler = self._spec, self._sampler
        events = by_outcome(spec, events, in_order=self._counters is not None)
        if sampler and (spec.counts or spec.weight):
            return [sampler.thinned(rows) for rows in self._whole(events, now)]
        if sampler and (sample := sampler.choose(events.accepted)):
            indexes, weights = sample
            events = replace(events, accepted=events.accepted[indexes])
            return [self._rows(_with_slices(events), events.times(), now, weights)]
        return self._whole(events, now)

    def finish(self, now: int) -> list[pl.DataFrame]:
        """The rows that had to wait for the end of a finite input."""
        if self._counters is not None:
            self._counters.finish()
        return self._risen(now)

    def _whole(self, events: Events, now: int) -> list[pl.DataFrame]:
        rows = _with_slices(events)
        if self._counters is None:
            return [self._rows(rows, events.times(), now)]
        self._counters.feed(replace(events, accepted=rows, engine_warnings={}), now)
        self._counters.mark_saved()  # or the engine's list of unsaved changes would grow for ever
        return self._risen(now)

    def _risen(self, now: int) -> list[pl.DataFrame]:
        parts = [self._rows(rows, rows["at"].to_numpy(), now) for rows in self._rises]
        self._rises.clear()
        return parts

    def _rows(
        self, events: pl.DataFrame, times: Ints, now: int, weights: Floats | None = None
    ) -> pl.DataFrame:
        """Builds the rows in NumPy, since a Polars query's fixed cost dominates a small batch."""
        times = np.where(times == NO_STAMP, now, times) - self._origin
        failures = events["failures"].to_numpy().astype(float)
        n = events["successes"].to_numpy() + failures
        return pl.DataFrame(
            {
                **{name: events[name] for name in (*self.layout.keys, *self.layout.fields)},
                "time": times // self._width * self._width + self._origin,
                "n": n,
                "failures": failures,
                "all_n": n if weights is None else n * weights,
                "all_failures": failures if weights is None else failures * weights,
            }
        )


def _with_slices(events: Events) -> pl.DataFrame:
    assert events.slices
    rows = events.accepted["row"].cast(pl.Int64).to_numpy()
    if (rows[1:] > rows[:-1]).all():
        return events.accepted.hstack(events.slices(rows))
    distinct, indexes = np.unique(rows, return_inverse=True)  # Named outcomes repeat a row.
    return events.accepted.hstack(events.slices(distinct)[indexes])
