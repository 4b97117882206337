"""Stores the entries of all keys, as a log of Parquet folders that are called segments.

A step that needs only some keys reads their shards, and appends a segment with what it changed. The
newest segment that has an entry wins, and a null value deletes it. Each file is sorted by shard in
small pages, so that Parquet's page index lets a read skip the rest.
"""

import uuid
from collections.abc import Collection, Iterable, Iterator
from functools import partial, reduce
from typing import NamedTuple

import polars as pl
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql

from bbstream.engine import key_of
from bbstream.integrations.spark import rows
from bbstream.spec.model import Spec

_COLUMNS = "shard long, name string, value binary"
_ROWS_PER_PAGE = 500
_MOST_SEGMENTS = 8
# List up to this many shards in a SQL `IN`. More touch most Parquet pages, so a join is quicker.
_MOST_SHARDS_LISTED = 2000


class Segment(NamedTuple):
    name: str
    entries: int | None  # the number of entries. None in checkpoint format 1, which had no shards


def entry_rows(spec: Spec, entries: Iterable[tuple[str, bytes | None]]) -> pl.DataFrame:
    """Make rows of the entries that belong to a key. The driver keeps the others."""
    keyed = [(key, name, value) for name, value in entries if (key := key_of(name)) is not None]
    frame = pl.DataFrame(
        [each[1:] for each in keyed], {"name": pl.String, "value": pl.Binary}, orient="row"
    )
    return frame.with_columns(rows.shards_of(spec, (key for key, _, _ in keyed)))


class KeyedState:
    """The keys' saved entries. Each method takes a commit's segments, oldest first."""

    def __init__(self, spark: SparkSession, spec: Spec, folder: str) -> None:
        self._spark = spark
        self._spec = spec
        self._folder = folder

    def read(self, segments: list[Segment], shards: Collection[int] | None) -> DataFrame:
        """Read the entries of the given shards, or of all shards for None."""
        found = self._latest(segments, shards).where("value is not null")
        if segments[0].entries is None:
            found = rows.mapped(self._spec, found, partial(_sharded, self._spec))
            return rows.of_kind(found, rows.ENTRY)
        return found.withColumn("kind", sql.lit(rows.ENTRY))

    def append(self, segments: list[Segment], entries: DataFrame, count: int) -> list[Segment]:
        segments = [*segments, self._write(entries, count)] if count else segments
        if len(segments) <= _MOST_SEGMENTS:
            return segments
        # A segment is rewritten only once the newer ones have caught up with it in size, so an
        # entry is rewritten a number of times that grows with the logarithm of the state's size.
        sizes, first = [each.entries or 0 for each in segments], len(segments) - 2
        while first and sizes[first - 1] <= sum(sizes[first:]):
            first -= 1
        merged = self._latest(segments[first:], None)
        merged = (merged if first else merged.where("value is not null")).persist()
        try:
            return [*segments[:first], self._write(merged, merged.count())]
        finally:
            merged.unpersist()

    def _latest(self, segments: list[Segment], shards: Collection[int] | None) -> DataFrame:
        reader = self._spark.read.schema(_COLUMNS)
        frames = (
            reader.parquet(f"{self._folder}/{each.name}").withColumn("age", sql.lit(-index))
            for index, each in enumerate(segments)
        )
        found = reduce(lambda older, newer: older.union(newer), frames)
        if shards is not None and len(shards) <= _MOST_SHARDS_LISTED:
            found = found.where(f"shard in ({', '.join(f'{each}L' for each in [-1, *shards])})")
        elif shards is not None:
            wanted = self._spark.createDataFrame(pl.DataFrame({"shard": [*shards]}).to_arrow())
            found = found.join(wanted, "shard", "left_semi")
        if len(segments) == 1:
            return found.drop("age")
        tasks = rows.tasks_for(self._spark, sum(each.entries or 0 for each in segments), shards)
        by_name = found.repartition(tasks, "shard").groupBy("shard", "name")
        return by_name.agg(sql.min_by("value", "age").alias("value"))

    def _write(self, entries: DataFrame, count: int) -> Segment:
        # Name each attempt afresh, so a task left over from a failed attempt can't spoil it.
        segment = Segment(uuid.uuid4().hex[:16], count)
        writer = entries.select("shard", "name", "value").sortWithinPartitions("shard").write
        paged = writer.option("parquet.page.row.count.limit", _ROWS_PER_PAGE)
        paged.parquet(f"{self._folder}/{segment.name}")
        return segment


def _sharded(spec: Spec, batches: Iterator[pl.DataFrame], _: rows.Summary) -> rows.TaggedRows:
    for batch in batches:
        yield rows.ENTRY, entry_rows(spec, batch.select("name", "value").iter_rows())
