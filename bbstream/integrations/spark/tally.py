"""From records to counts, in one pass.

Counts are summed before they are shuffled, by key and by pane of time. A doubtful record rides
through the same sum as a group of its own, and is reread from there.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as sql

from bbstream.integrations.spark import rows
from bbstream.integrations.spark.conditions import Compiled, holds
from bbstream.integrations.spark.records import Records
from bbstream.integrations.spark.rows import Summary
from bbstream.integrations.spark.tasks import Places, Rereading, Task
from bbstream.runtime.ledger import Ledger
from bbstream.spec.model import SECOND, Spec

_HALFLIVES_PER_PANE = 64  # so that weights within a pane stay well inside a float's range
_CLOCK_SKEW = 60 * SECOND
_REREAD_PER_TASK = 20_000


@dataclass(frozen=True)
class Tally:
    task: Task
    watermark: int
    is_live: bool
    width: int  # how many tasks can run at once
    cache: Callable[[DataFrame], DataFrame]

    def of(self, records: Records, summary: Summary) -> list[DataFrame]:
        """Rows of counts and of rejects. What else there is to know is added to `summary`."""
        summed = self.cache(self._sum(records))
        parts = self._parts(summed, records)
        for part in parts:
            seen = {field for at, field in enumerate(records.cells) if part[f"seen_{at}"]}
            newest = {} if part.newest is None else {part.source: part.newest}
            summary.add(Summary(Ledger(part.accepted, part.filtered), seen, newest))
        counts = summed.where("is_wanted").withColumn("kind", sql.lit(rows.COUNT))
        made = [counts.select("kind", "key", "time", "events", "successes", "failures")]
        if odd := sum(part.records - part.accepted - part.filtered for part in parts):
            places = _places(records, parts)
            work = Rereading(
                self.task, records.reread, places, set(summary.seen), self.watermark, self.is_live
            )
            made.append(self._reread(summed, odd, work))
            summary.add(rows.summary_of(made[-1]))
        return made

    def _sum(self, records: Records) -> DataFrame:
        spec, compiled = self.task.spec, Compiled(self.task.spec, records.cells)
        is_usual = holds(records.is_plain) & compiled.is_certain & ~self._is_untimely(compiled)
        marked = records.frame.withColumns(compiled.readings).withColumn("is_usual", is_usual)
        is_usual = sql.col("is_usual")
        is_counted = is_usual & compiled.is_wanted
        seen = {f"seen_{at}": cell.is_present for at, cell in enumerate(records.cells.values())}
        events = marked.withColumns(
            {
                "odd": sql.when(~is_usual, sql.struct("index", "raw")),
                "is_wanted": sql.when(is_usual, compiled.is_wanted),
                "key": sql.when(is_counted, compiled.key.cast("array<string>")),
                "time": sql.when(is_usual, compiled.time),
                "events": sql.lit(1),
                "successes": sql.when(is_counted, compiled.successes),
                "failures": sql.when(is_counted, compiled.failures),
                **{name: is_usual & is_present for name, is_present in seen.items()},
            }
        )
        extras = [sql.min("index").alias("first"), *(sql.max(name).alias(name) for name in seen)]
        summed = combine(spec, events, ["source", "part", "odd", "is_wanted"], extras)
        return summed.coalesce(self.width)

    def _is_untimely(self, compiled: Compiled) -> Column:
        """May be true of a timely event, as the engine has the last word."""
        is_untimely, window = sql.lit(False), self.task.spec.window
        if self.is_live:
            is_untimely |= compiled.time > self.task.now + _CLOCK_SKEW
        if window:
            open_from = self.watermark - window.grace - window.size + window.step
            is_untimely |= compiled.is_wanted & (compiled.time < open_from)
        return holds(is_untimely)

    def _parts(self, summed: DataFrame, records: Records) -> list[Row]:
        def events(truth: Column) -> Column:
            return sql.sum(sql.when(truth, sql.col("events")).otherwise(0))

        is_wanted = sql.col("is_wanted")
        parts = summed.groupBy("source", "part").agg(
            events(is_wanted).alias("accepted"),
            events(~is_wanted).alias("filtered"),
            sql.sum("events").alias("records"),
            sql.min("first").alias("first"),
            sql.max("time").alias("newest"),
            *(sql.max(f"seen_{at}").alias(f"seen_{at}") for at in range(len(records.cells))),
        )
        return sorted(parts.coalesce(1).collect(), key=lambda part: (part.source, part.part))

    def _reread(self, summed: DataFrame, count: int, work: Rereading) -> DataFrame:
        odd = summed.where(sql.col("odd").isNotNull()).select("source", "part", "odd.*")
        order, width = ("source", "part", "index"), min(self.width, count // _REREAD_PER_TASK + 1)
        in_order = odd.repartitionByRange(width, *order).sortWithinPartitions(*order)
        return self.cache(in_order.mapInArrow(self.task.run(work), rows.schema(self.task.spec)))


def combine(spec: Spec, counts: DataFrame, by: list[str], extras: list[Column]) -> DataFrame:
    """Sum rows of counts by key and pane. Under decay, counts are weighted to their row's time."""
    time, panes = sql.col("time"), _panes(spec)
    grouped = counts.withColumns(panes).groupBy("key", *by, *panes)
    sums = []  # null on overflow
    for name in ("successes", "failures"):
        if spec.halflife is None:
            total = sql.when(sql.count(name) == sql.count("events"), sql.try_sum(name))
        else:
            weighted = sql.sum(sql.col(name) * _growth(time, spec.halflife))
            total = weighted / _growth(sql.max(time), spec.halflife)
        sums.append(total.alias(name))
    latest, events = sql.max(time).alias("time"), sql.sum("events").alias("events")
    return grouped.agg(latest, events, *sums, *extras).drop(*panes)


def _panes(spec: Spec) -> dict[str, Column]:
    """Events that agree in these are counted alike."""

    def floor(time: Column, step: int) -> Column:
        return time - sql.pmod(time, step)

    time = sql.col("time")
    if spec.window:
        size, step = spec.window.size, spec.window.step
        return {"pane": floor(time, step), "first_pane": floor(time - size, step)}
    return {"pane": floor(time, spec.halflife * _HALFLIVES_PER_PANE)} if spec.halflife else {}


def _growth(time: Column, halflife: int) -> Column:
    return sql.pow(2.0, (time - sql.col("pane")) / halflife)


def _places(records: Records, parts: list[Row]) -> Places:
    places, before = {}, Counter[str]()
    for part in parts:
        shift = 0 if records.has_offsets else before[part.source] + 1 - part.first
        places[part.source, part.part] = records.name_of(part.source), shift
        before[part.source] += part.records
    return places
