"""A live pipeline's recent counts by key, slice and time, in bounded memory whatever the input."""

from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from bbstream.causes.tally import WIDTHS, Layout
from bbstream.engine import Key
from bbstream.spec.durations import UNITS

_MOST_ROWS = 300_000
_FEWEST_SAMPLED = 300  # sampling leaves at least this many rows for each key and time
_MOST_VALUES = 200  # the most values of one field counted separately for a key. Others are `RARE`
_MOST_PARTS, _MOST_RAW_ROWS, _MOST_SUMMED_ROWS = 32, 50_000, 250_000
_SHARPNESS = 6  # Old rows are merged into periods no longer than their age divided by this.
_OLDEST = 3 * UNITS["d"]


@dataclass(frozen=True)
class Recent:
    """Recent counts. Immutable, so any thread may read them, and a lost commit can be undone."""

    layout: Layout
    # When `raw` fills, its rows move to `summed`, and when that fills, to `trimmed`, which is slow.
    raw: tuple[pl.DataFrame, ...] = ()  # batches of rows, just as they were added
    summed: tuple[pl.DataFrame, ...] = ()
    trimmed: tuple[pl.DataFrame, ...] = ()  # at most one frame, cut down to `_MOST_ROWS`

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
        # Choose a period's width by the age of its start, so that all its rows merge at once.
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
        """Drops the oldest rows of the healthiest keys, down to `_MOST_ROWS`. A key's rows for one
        time are dropped together, or a slice that lost its row would seem new."""
        keys = self.layout.keys
        n, failures = (
            (pl.col(name) * UNITS["m"] / age).sum().over(keys or pl.lit(0))
            for name in ("all_n", "all_failures")
        )
        trouble = (failures + 0.1) ** 2 / (n + 100)
        # The hash breaks ties, so that a flood of identical keys is not dropped all together.
        luck = 1 + pl.struct(*keys, "time").hash() / 2.0**70
        rows = rows.with_columns(worth=trouble * luck / age)
        return rows.filter(pl.col("worth") > pl.col("worth").top_k(_MOST_ROWS).min()).drop("worth")


def _height(parts: tuple[pl.DataFrame, ...]) -> int:
    return sum(part.height for part in parts)
