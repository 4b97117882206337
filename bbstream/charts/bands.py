"""Gathers each key's rate and usual range, window by window."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

from bbstream.bayes.arrays import Floats, Ints
from bbstream.engine import Key, ReportBatch
from bbstream.spec.conditions import Reading
from bbstream.spec.measures import PARTS, Measure, Needs, Shape
from bbstream.spec.model import Reported, Spec

# The most lines that colours can tell apart. With more keys, no key's history is drawn.
MAX_LINES = 8
MAX_POINTS = 600  # a longer line is thinned to about this many periods of time
_MOST_WINDOWS = 2_000_000  # the most windows kept, over all keys, before some keys are dropped


class Band(NamedTuple):
    """One key's windows. `mean`, `low` and `high` are NaN until the key has enough history."""

    key: Key
    ends: Floats
    rate: Floats
    mean: Floats
    low: Floats
    high: Floats


class UsualBands:
    """Keeps every key's windows. When there are too many, it gives up the least unusual keys."""

    def __init__(self, spec: Spec) -> None:
        used = (each for each in spec.quantities() if each.definition.needs is Needs.PAST)
        self.span = next((each.span for each in used), None)
        self._measure = Measure("usual", span=self.span)
        self.report = (Reported("usual", self._measure),) if self.span else ()
        self._numbers: dict[Key, int] = {}
        self._given_up: list[int] = []
        self._frames: list[pl.DataFrame] = []
        self._windows = 0

    @property
    def key_count(self) -> int:
        return len(self._numbers)

    def note(self, batch: ReportBatch) -> None:
        if not (self.span and batch.counts and (window := batch.spec.window)):
            return
        numbers = self._numbers
        rows = [
            (numbers.setdefault(c.key, len(numbers)), window.end(c.window), c.successes / trials)
            if (trials := c.successes + c.failures) and not c.is_partial
            else (None, None, None)
            for c in batch.counts
        ]
        parts = enumerate(PARTS[Shape.USUAL])
        frame = pl.DataFrame(rows, {"key": int, "end": int, "rate": float}, orient="row")
        frame = frame.with_columns(
            batch.values(Reading(self._measure, i)).alias(n) for i, n in parts
        )
        self._frames.append(frame.filter(~pl.col("key").is_in(self._given_up)))
        self._windows += self._frames[-1].height
        if self._windows > _MOST_WINDOWS and len(numbers) - len(self._given_up) > MAX_LINES:
            ranked = self._ranked()
            self._given_up += ranked[max(MAX_LINES, len(ranked) // 2) :]
            self._frames = [pl.concat(self._frames).filter(~pl.col("key").is_in(self._given_up))]
            self._windows = self._frames[0].height

    def most_unusual(self, has_fired: Callable[[Key], object]) -> list[Band]:
        """The keys for which an alert fired, and then those whose worst window was least likely."""
        if not self._frames:
            return []
        keys, table = list(self._numbers), pl.concat(self._frames)
        ranked = sorted(self._ranked(), key=lambda number: not has_fired(keys[number]))
        chosen = ((keys[number], table.filter(key=number)) for number in ranked[:MAX_LINES])
        return [_band(key, own) for key, own in chosen if own["p"].is_not_null().any()]

    def _ranked(self) -> list[int]:
        worst = pl.concat(self._frames).group_by("key").agg(pl.col("p").min())
        return worst.sort("p", "key", nulls_last=True)["key"].to_list()


def extremes(values: Floats) -> Ints:
    """The indexes of the lowest and highest value in each chunk, so thinning hides no outage."""
    runs = np.array_split(np.arange(len(values)), min(len(values), MAX_POINTS))
    return np.unique([run[[values[run].argmin(), values[run].argmax()]] for run in runs])


def _band(key: Key, own: pl.DataFrame) -> Band:
    table = own.select("end", "rate", "mean", "low", "high").to_numpy()
    kept = extremes(own["p"].fill_null(own["rate"]).to_numpy())
    return Band(key, *table[kept].T)
