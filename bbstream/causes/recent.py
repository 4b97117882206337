"""The tally of a live pipeline, whose size is bounded whatever comes."""

from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from bbstream.causes.tally import WIDTHS, Layout
from bbstream.engine import Key
from bbstream.spec.durations import UNITS

_MOST_ROWS = 300_000
_FEWEST_SAMPLED = 300  # rows of one key
_MOST_VALUES = 200  # of one field, for one key
_MOST_PARTS, _MOST_RAW_ROWS, _MOST_SUMMED_ROWS = 32, 50_000, 250_000
_SHARPNESS = 6  # A row sums at most a sixth of its own age.
_OLDEST = 3 * UNITS["d"]


@dataclass(frozen=True)
class Recent:
    """It never changes, so any thread may read it, and an earlier one undoes a lost commit."""

    layout: Layout
    # Each step is dearer than the one before, and waits until more rows have gathered.
    raw: tuple[pl.DataFrame, ...] = ()  # as they came
    summed: tuple[pl.DataFrame, ...] = ()
    trimmed: tuple[pl.DataFrame, ...] = ()  # in one part

    def adding(self, rows: pl.DataFrame, now: int) -> Self:
        raw, layout = (*self.raw, rows), self.layout
        if len(raw) < _MOST_PARTS and _height(raw) < _MOST_RAW_ROWS:
            return replace(self, raw=raw)
        rows = layout.compacted(pl.concat(raw, rechunk=False))
        summed = (*self.summed, layout.detached(rows))
        if len(summed) < _MOST_PARTS and _height(summed) < _MOST_SUMMED_ROWS:
            return replace(self, raw=(), summed=summed)
        return type(self)(layout, trimmed=(self._trimmed(pl.concat(self.trimmed + summed), now),))

    def rows_of(self, key: Key) -> pl.DataFrame | None:
        if not (parts := self.trimmed + self.summed + self.raw):
            return None
        tests = (
            pl.col(n).eq_missing(value) for n, value in zip(self.layout.keys, key, strict=True)
        )
        rows = pl.concat(parts, rechunk=False).filter(pl.col("n") != 0, *tests)
        return self.layout.detached(rows) if rows.height else None

    def _trimmed(self, rows: pl.DataFrame, now: int) -> pl.DataFrame:
        layout, time = self.layout, pl.col("time")
        newest = min(now, int(rows["time"].to_numpy().max()))
        age = (newest - time).clip(lower_bound=0)
        rows = rows.filter(age < _OLDEST)
        # The width goes by the age of the merged row, so all of its parts are merged at once.
        merged = time
        for width in WIDTHS.tolist():
            start = time // width * width
            merged = (
                pl.when(newest - start > (_SHARPNESS + 1) * width).then(start).otherwise(merged)
            )
        age += UNITS["m"]
        rows = layout.without_rare(rows.with_columns(time=merged), _MOST_VALUES, age)
        rows = layout.sampled(layout.summed([rows]), _MOST_ROWS, _FEWEST_SAMPLED, by_time=True)
        if rows.height > _MOST_ROWS:
            rows = self._most_wanted(rows, age)
        return layout.detached(rows)

    def _most_wanted(self, rows: pl.DataFrame, age: pl.Expr) -> pl.DataFrame:
        """Forgets the oldest rows of the healthiest keys. It drops a key's time whole, or a slice
        that was left out would seem to be new."""
        keys = self.layout.keys
        n, failures = (
            (pl.col(name) * UNITS["m"] / age).sum().over(keys or pl.lit(0))
            for name in ("all_n", "all_failures")
        )
        trouble = (failures + 0.1) ** 2 / (n + 100)
        # The hash breaks ties, so that a flood of like keys is not dropped all together.
        luck = 1 + pl.struct(*keys, "time").hash() / 2.0**70
        rows = rows.with_columns(worth=trouble * luck / age)
        return rows.filter(pl.col("worth") > pl.col("worth").top_k(_MOST_ROWS).min()).drop("worth")


def _height(parts: tuple[pl.DataFrame, ...]) -> int:
    return sum(part.height for part in parts)
