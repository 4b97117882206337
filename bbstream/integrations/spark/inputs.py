"""Reads a DataFrame in a counting task, either as Kafka's messages or as a table."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import polars as pl
from pyspark import TaskContext
from pyspark.sql import Column, DataFrame, types
from pyspark.sql import functions as sql

from bbstream.errors import UsageError
from bbstream.events.fields import KEY, TIME, Fields
from bbstream.events.messages import MessageDecoder, RawMessages
from bbstream.events.model import Events
from bbstream.events.reader import EventReader
from bbstream.integrations.spark.rows import Part, Summary
from bbstream.spec.model import Spec

_KAFKA_COLUMNS = {"key", "value", "topic", "partition", "offset", "timestamp"}
# Spark's batches of 10,000 rows are joined up to these sizes, as each read has a fixed cost.
_ROWS_AT_ONCE, _BYTES_AT_ONCE = 200_000, 8 * 2**20


class Input(NamedTuple):
    """A DataFrame, and the function that reads it in each task.

    If `read` restarts its record numbers in each `Part`, it must also set `Summary.lengths`.
    """

    frame: DataFrame
    read: Callable[[Iterator[pl.DataFrame], EventReader, Summary], Iterator[tuple[Part, Events]]]


def from_frame(frame: DataFrame, spec: Spec) -> Input:
    """Make an input of a DataFrame. Only the columns that the spec uses are passed to Python."""
    fields = Fields(spec)
    if set(frame.columns) >= _KAFKA_COLUMNS and dict(frame.dtypes)["value"] == "binary":
        metadata = {KEY: sql.col("key"), TIME: sql.unix_millis("timestamp").alias("time")}
        needed = {*fields.columns, *([TIME] if spec.has_watermark else [])}
        used = (column for field, column in metadata.items() if field in needed)
        if fields.needs_headers and "headers" not in frame.columns:
            raise UsageError("For $header, set includeHeaders on Spark's Kafka source.")
        names = ["topic", "partition", "offset", "value", *["headers"] * fields.needs_headers]
        return Input(frame.select(*names, *used), _read_messages)
    quoted = ((each, frame[f"`{each.name.replace('`', '``')}`"]) for each in frame.schema)
    columns = [
        member for each, column in quoted for member in _members(each.name, column, each, fields)
    ]
    indexes = fields.locate([name for name, _ in columns], "the DataFrame")
    chosen = [columns[at][1].alias(name) for name, at in indexes.items()]
    return Input(frame.select(chosen or [sql.lit(0).alias("unused")]), _read_rows)


def _members(
    name: str, column: Column, field: types.StructField, fields: Fields
) -> Iterator[tuple[str, Column]]:
    # Cast a variant to JSON text, because Arrow would pass on its binary form.
    yield name, column.cast("string") if field.dataType == types.VariantType() else column
    if isinstance(field.dataType, types.StructType):
        for member in field.dataType:
            yield from _members(f"{name}.{member.name}", column[member.name], member, fields)
    elif isinstance(field.dataType, types.MapType):
        yield from ((f"{name}.{key}", column[key]) for key in fields.inside(name))
    elif isinstance(field.dataType, types.ArrayType):
        element = types.StructField(name, field.dataType.elementType)
        for index in fields.places_in(name):
            yield from _members(f"{name}[{index}]", sql.get(column, index), element, fields)


def _read_rows(
    batches: Iterator[pl.DataFrame], reader: EventReader, summary: Summary
) -> Iterator[tuple[Part, Events]]:
    task = TaskContext.get()
    part = Part("input", task.partitionId() if task else 0)
    for rows in gathered(batches):
        reader.fields.saw(f for f, name in reader.fields.columns.items() if name in rows)
        first = summary.lengths.get(part, 0)
        yield part, reader.read_table(rows, first=first)
        summary.lengths[part] = first + rows.height


def _read_messages(
    batches: Iterator[pl.DataFrame], reader: EventReader, _summary: Summary
) -> Iterator[tuple[Part, Events]]:
    decoder = MessageDecoder(reader)
    for batch in gathered(batches):
        for (topic, partition), run in batch.group_by("topic", "partition", maintain_order=True):
            keys, times = (run[name].to_list() if name in run else None for name in ("key", "time"))
            values, offsets = run["value"].to_list(), run["offset"].to_list()
            given = run["headers"].to_list() if "headers" in run else ()
            headers = [[(h["key"], h["value"]) for h in each or ()] for each in given] or None
            messages = RawMessages(values, [(topic, partition, 0)], offsets, keys, times, headers)
            yield Part(f"{topic}/{partition}", 0), decoder.decode(messages)


def gathered(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    held: list[pl.DataFrame] = []
    for batch in batches:
        held.append(batch)
        size = sum(each.estimated_size() for each in held)
        if sum(map(len, held)) >= _ROWS_AT_ONCE or size >= _BYTES_AT_ONCE:
            yield pl.concat(held, rechunk=True)
            held = []
    if held:
        yield pl.concat(held, rechunk=True)
