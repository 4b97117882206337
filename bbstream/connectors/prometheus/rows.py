"""Sums a range's rises into rows, over the labels that the spec doesn't read.

A metric that `counts` names becomes a field. Such metrics are summed side by side for each time
step, so their rises wait in the series table until the step has ended.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from bbstream.connectors.prometheus.rises import Rises
from bbstream.connectors.prometheus.samples import Ints
from bbstream.connectors.prometheus.series import NAME, Labels, SeriesTable
from bbstream.events.fields import TIME, Fields, tests_in
from bbstream.events.model import grouping_columns
from bbstream.events.needs import fields_in
from bbstream.spec.conditions import subjects
from bbstream.spec.durations import SECOND, UNITS
from bbstream.spec.model import RISE, Counts, EveryEvents, Spec, Window

_PLAIN_STEP = Window(5 * SECOND, 5 * SECOND, 0)  # `counts` sums by this step if there is no window
_HOUR = Window(UNITS["h"], UNITS["h"], 0)
_MANY_RISES = 50_000
# The most by which failures may exceed trials in a step, and be carried to the next step. The two
# metrics are not read at the same instant, so a small excess is normal.
_MOST_AHEAD = 100


class Rows:
    """Makes rows with `time` and the columns of `fields`, in order of time and then of labels."""

    def __init__(self, spec: Spec, fields: Fields) -> None:
        tests = [rule.test for rule in spec.rules]
        self.counts = list(dict.fromkeys(test for test in tests if isinstance(test, Counts)))
        self.metrics = list(dict.fromkeys(f for c in self.counts for f in (c.part, c.trials)))
        self._has_events = not tests or not all(isinstance(test, Counts) for test in tests)
        self._columns = fields.columns
        labels = [f for f in fields.columns if not (f.is_metadata or f in self.metrics)]
        self._labels = {fields.columns[field]: field.name for field in labels}
        self.counted_labels = {f.name for f in labels if f in fields.used or f not in spec.blame}
        # `counts` matches its two metrics by `key_labels` only, not by `blame` or `success` labels.
        wheres = (rule.where for rule in spec.rules if isinstance(rule.test, Counts))
        keys = fields_in(
            spec.where, *wheres, *spec.event_key_fields, *grouping_columns(spec).values()
        )
        self.key_labels = {f.name for f in (*keys, *(each.field for each in spec.parses)) if f}
        self._loose = [
            column for column, name in self._labels.items() if name not in self.key_labels
        ]
        self._step = spec.window or _PLAIN_STEP
        reads_time = any(TIME in subjects(test) for test in tests_in(spec))
        needs_order = spec.is_timed or spec.compare or isinstance(spec.emit, EveryEvents)
        self._merged_step = None if reads_time else spec.window or (None if needs_order else _HOUR)
        self._known: Sequence[Labels] | None = None

    def of(self, table: SeriesTable, rises: Rises, start: int, end: int | None) -> pl.DataFrame:
        """The rows from `start` to `end`. With no `end`, the unfinished step is included."""
        self._learn(table.labels)
        is_summed, parts = self._metric[rises.series] >= 0, []
        if self._has_events:
            parts.append(self._events(rises.take(~is_summed) if self.metrics else rises))
        if self.metrics:
            parts.append(self._sums(table.last["held"], rises.take(is_summed), start, end))
        rows = pl.concat(parts, how="diagonal").sort("time", "group", maintain_order=True)
        rows = rows.with_columns(*self._groups[rows["group"]].drop("key", "group"))
        if "is_pooled" in rows:
            is_apart = pl.col("is_pooled").is_null()
            rows = rows.with_columns(pl.when(is_apart).then(name) for name in self._loose)
        return rows.rename({"size": self._columns[RISE]})

    def _learn(self, labels: Sequence[Labels]) -> None:
        """Number the groups of series that agree in every label that is read.

        The groups that agree in the `key_labels` share a key.
        """
        if labels is self._known:
            return
        self._known, indexes = labels, {field.name: at for at, field in enumerate(self.metrics)}
        self._metric = np.array([indexes.get(each.get(NAME, ""), -1) for each in labels], np.int64)
        values = {c: [each.get(name) for each in labels] for c, name in self._labels.items()}
        table = pl.DataFrame(
            values | {"key": [""] * len(labels)}, [(c, pl.String) for c in (*values, "key")]
        )
        table = table.with_columns(
            group=pl.struct(pl.all()).rank("dense").cast(pl.Int64) - 1,
            key=pl.struct(pl.exclude(self._loose)).rank("dense").cast(pl.Int64),
        )
        self._group, self._key = table["group"].to_numpy(), table["key"].to_numpy()
        self._groups = table.unique("group").sort("group")

    def _events(self, rises: Rises) -> pl.DataFrame:
        """Sum the rises by group and time, or by step if they are many and the spec allows."""
        group, time, size = self._group[rises.series], rises.time, rises.size
        if self._merged_step and len(time) > _MANY_RISES:
            step = self._merged_step.step_of(time * 1000)
            cell, count = (step - step.min()) * len(self._groups) + group, len(self._groups)
            if (cells := cell.max() + 1) < len(time):
                time, size = np.full(cells, -1), np.zeros(cells, np.int64)
                np.maximum.at(time, cell, rises.time)
                np.add.at(size, cell, rises.size)
                used = np.flatnonzero(time >= 0)
                return pl.DataFrame({"group": used % count, "time": time[used], "size": size[used]})
        rows = pl.DataFrame({"group": group, "time": time, "size": size})
        return rows.group_by("group", "time").sum()

    def _sums(self, held: Ints, rises: Rises, start: int, end: int | None) -> pl.DataFrame:
        waiting = np.flatnonzero(held)
        rises = rises.plus(Rises(waiting, np.full(len(waiting), start), held[waiting]))
        held[:] = 0
        if end is not None:
            is_open = self._step_of(rises.time) >= self._step_of(end)
            np.add.at(held, rises.series[is_open], rises.size[is_open])
            rises = rises.take(~is_open)
        series, metric = rises.series, self._metric[rises.series]
        sizes = {self._columns[f]: rises.size * (metric == at) for at, f in enumerate(self.metrics)}
        time = self._step.start(self._step_of(rises.time)) // 1000
        by = {"key": self._key[series], "group": self._group[series], "time": time}
        rows = pl.DataFrame(by | sizes).group_by(*by).sum()
        rows = rows.with_columns(is_unseen=pl.sum_horizontal(*sizes) == 0)
        for counts in self.counts:
            rows = self._evened(rows, counts, None if end is None else held)
        return self._without_empty_counts(rows).with_columns(size=pl.lit(1, pl.Int64))

    def _evened(self, rows: pl.DataFrame, counts: Counts, held: Ints | None) -> pl.DataFrame:
        """Where a key has a few more failures than trials in a step, move them to its next step.

        Scrape timing can cause that. An excess over `_MOST_AHEAD` becomes a rejected row.
        """
        part, trials = self._columns[counts.part], self._columns[counts.trials]
        is_odd = pl.col(part) > pl.col(trials)
        if not rows.select(is_odd.any()).item():
            return rows
        odd_keys, surplus = rows.filter(is_odd.any().over("key")), []
        sizes = pl.col(*(self._columns[field] for field in self.metrics)).sum()
        steps = odd_keys.group_by("key", "time").agg(
            sizes, pl.col("group").min(), pl.col("is_unseen").all(), is_pooled=is_odd.any()
        )
        ahead: dict[int, int] = {}
        pooled = []
        for step in steps.sort("time").iter_rows(named=True):
            if step["is_pooled"] or step["key"] in ahead:
                size = step[part] + ahead.pop(step["key"], 0)
                pooled.append(step | {part: min(size, step[trials]), "is_pooled": True})
                if (extra := size - step[trials]) > _MOST_AHEAD:
                    surplus.append(step | self._only(part, extra))
                elif extra > 0:
                    ahead[step["key"]] = extra
        for key, extra in ahead.items():
            if held is None:
                last = next(step for step in reversed(pooled) if step["key"] == key)
                surplus.append(last | self._only(part, extra))
            else:
                is_own = (self._key == key) & (self._metric == self.metrics.index(counts.part))
                held[is_own.argmax()] += extra
        changed = pl.DataFrame([*pooled, *surplus], steps.schema)
        others = rows.join(changed, ["key", "time"], "anti")
        return pl.concat([others, changed], how="diagonal")

    def _only(self, column: str, size: int) -> dict[str, Any]:
        zeros = {self._columns[field]: 0 for field in self.metrics}
        return zeros | {column: size, "is_unseen": False, "is_pooled": True}

    def _without_empty_counts(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Drop or null each count of 0 out of 0, unless it marks a step whose scrapes failed."""
        columns, empty = self._columns, {}
        for counts in self.counts:
            parts = (columns[each.part] for each in self.counts if each.trials == counts.trials)
            trials = columns[counts.trials]
            empty[trials] = pl.when((pl.sum_horizontal(trials, *parts) > 0) | pl.col("is_unseen"))
        rows = rows.with_columns(is_kept.then(name) for name, is_kept in empty.items())
        return rows.filter(pl.any_horizontal(pl.col(*empty).is_not_null())).drop("key", "is_unseen")

    def _step_of(self, milliseconds: Any) -> Any:
        return self._step.step_of(milliseconds * 1000)
