"""Sums of events by key, cell and time, and the ways in which they are kept small.

A *tally* is a table of such sums: key columns, blame columns, `time` and the `COUNTS`. The model
uses `n` and `failures`, while users see `all_n` and `all_failures`. The pairs are the same until
`sampled` drops some rows, and then the `all_` counts are scaled up to make up for those.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from bbstream.events.model import NESTED, blame_columns, key_columns
from bbstream.spec.durations import SECOND
from bbstream.spec.model import Spec

COUNTS = "n", "failures", "all_n", "all_failures"
RARE = "\0rare"  # stands for all the values of a field that are too rare to keep apart
# The periods of time that one row of counts may cover. Each divides the next, so rows can merge.
WIDTHS = SECOND * np.array([1, 5, 15, 30, 60, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, 86_400])
MOST_VALUES = 1000  # the most values of one field counted separately for a key. Others are `RARE`

_FIRST_ROWS = 2000
_LONGEST_VALUE = 200  # characters


class Layout(NamedTuple):
    keys: list[str]
    fields: dict[str, str]  # maps each blame column's name to its field's name in the spec

    @classmethod
    def of(cls, spec: Spec) -> Self:
        fields = {column: field.name for column, field in blame_columns(spec).items()}
        return cls(key_columns(spec), fields)

    def without(self, columns: Iterable[str]) -> Self:
        gone = set(columns)
        return self._replace(fields={c: name for c, name in self.fields.items() if c not in gone})

    def summed(self, parts: Iterable[pl.DataFrame]) -> pl.DataFrame:
        """Merges the rows that agree in their key, cell and time."""
        rows = pl.concat(parts, rechunk=False)
        return (
            rows.group_by(*self.keys, *self.fields, "time")
            .agg(pl.col(COUNTS).sum())
            .filter(pl.col("n") > 0)
        )

    def compacted(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Calls `summed`, which is slow, only if the first rows show that it would save memory."""
        first = rows[:_FIRST_ROWS].drop(COUNTS)
        is_worth = first.hash_rows().n_unique() < 0.9 * first.height
        return self.summed([rows]) if is_worth else rows.filter(pl.col("n") > 0)

    def detached(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Truncates long values, and copies strings so they don't keep the input's buffer alive."""
        long = [name for name in self.fields if (rows[name].str.len_bytes() > _LONGEST_VALUE).any()]
        rows = rows.with_columns(pl.col(long).str.slice(0, _LONGEST_VALUE))
        return rows.with_columns(pl.col(pl.String) + "")

    def without_rare(
        self, rows: pl.DataFrame, most: int, age: pl.Expr | None = None
    ) -> pl.DataFrame:
        """Keeps, for each key and field, the `most` values with the most events, and a quarter as
        many with the most failures. The others become `RARE`. Counts are divided by any `age`."""
        crowded = [column for column in self.fields if rows[column].n_unique() > most]
        if not crowded:
            return rows
        # A key with at most `most` rows can't have too many values. Skip it, as ranking is slow.
        is_large = rows.with_columns(is_large=self._in_key(pl.len()) > most)["is_large"]
        small, rows = rows.filter(~is_large), rows.filter(is_large)
        for column in crowded:
            by = [*self.keys, column]
            counts = pl.col("all_n", "all_failures") / (1 if age is None else age)
            values = rows.group_by(by).agg(counts.sum()).sort(pl.col(column).hash())
            busiest, worst = (
                self._in_key(pl.col(name).rank("ordinal", descending=True))
                for name in ("all_n", "all_failures")
            )
            is_kept = (busiest <= most) | ((worst <= most // 4) & (pl.col("all_failures") > 0))
            kept = values.filter(is_kept).select(*by, is_kept=True)
            rows = rows.join(kept, on=by, how="left", nulls_equal=True)
            value = pl.when("is_kept").then(column).otherwise(pl.lit(RARE))
            rows = rows.with_columns(value.alias(column)).drop("is_kept")
        return pl.concat([small, rows])

    def sampled(self, rows: pl.DataFrame, room: int, least: int, by_time: bool) -> pl.DataFrame:
        """Samples the largest groups of rows until about `room` rows are left in all. A group is a
        key, or with `by_time` a key at one time, and is never cut to fewer than `least` rows.

        It is priority sampling: a row's chance follows its size and not its failures, so the rates
        stay unbiased.
        """
        if rows.height <= room:
            return rows
        by = [*self.keys, *["time"] * by_time]
        sizes = np.sort(rows.group_by(by).len("size")["size"] if by else [rows.height])
        shares = (room - np.cumsum(sizes, dtype=int) + sizes) // np.arange(len(sizes), 0, -1)
        if (most := max(int(shares.max()), least)) >= sizes[-1]:
            return rows
        luck = (
            rows.select(*self.keys, *self.fields, "time").hash_rows(rows.height) + 1.0
        ) / 2.0**64
        priority, size = pl.col("priority"), pl.col("all_n")
        first_dropped = priority.top_k(most + 1).min() * (pl.len() > most)
        rows = rows.with_columns(priority=size / luck)
        rows = rows.with_columns(bar=first_dropped.over(by) if by else first_dropped)
        scale = pl.max_horizontal(pl.col("bar") / size, 1)
        kept = rows.filter(priority > pl.col("bar"))
        return kept.with_columns(pl.col("all_n", "all_failures") * scale).drop("priority", "bar")

    def nested(self, rows: pl.DataFrame) -> list[str]:
        """The columns whose values are mostly lists or objects."""
        columns = map(rows.get_column, self.fields)
        return [each.name for each in columns if (each == NESTED).sum() > each.count() / 2]

    def _in_key(self, value: pl.Expr) -> pl.Expr:
        return value.over(self.keys) if self.keys else value
