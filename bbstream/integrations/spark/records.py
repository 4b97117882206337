"""Input as Spark holds it, and the two kinds that a DataFrame can be: Kafka's messages, a table."""

import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import unquote, urlparse

import polars as pl
from pyspark.sql import Column, DataFrame, types
from pyspark.sql import functions as sql

from bbstream.events.fields import KEY, TIME, TOPIC, VALUE, Fields
from bbstream.events.messages import MessageDecoder, RawMessages
from bbstream.events.model import Events, Origin
from bbstream.events.reader import EventReader
from bbstream.events.records import MAX_RECORD_BYTES
from bbstream.events.tables import raw_rows, table_records
from bbstream.integrations.spark.cells import Cell, matching, micros_in_utc
from bbstream.spec.conditions import Field

# Reads records as the local engine does, given their source's name, their numbers and their `raw`.
Reread = Callable[[EventReader, str, list[int], pl.Series], Events]

_KAFKA_COLUMNS = {"key", "value", "topic", "partition", "offset", "timestamp"}
# What two JSON parsers may differ on: surrogates, and numbers of extreme length or size.
_DISPUTED_JSON = r"\\u[dD][89a-fA-F]|[:,\[]\s*+-?+(?:\d{39}|[\d.]++[eE][-+]?+\d{3})"
_VERBATIM_TYPES = (types.StringType, types.IntegralType, types.BooleanType)
# Spark ignores what follows a JSON value, so we put this after it and see whether it comes next.
_END = secrets.token_hex(4)


@dataclass(frozen=True)
class Records:
    """`frame` has the columns `source`, `part`, `index` and `raw`, and any that `cells` use.

    A source is cut into parts, in each of which `index` rises by one a record.
    """

    frame: DataFrame
    cells: dict[Field, Cell]
    is_plain: Column  # whether the cells are what the local engine would find in the record
    reread: Reread
    has_offsets: bool = False  # `index` is the record's place in its whole source
    # For files, whose `source` is a URI: what the user calls each, by its absolute path.
    names: Mapping[str, str] | None = None

    def name_of(self, source: str) -> str:
        return self.names[unquote(urlparse(source).path)] if self.names else source


def from_frame(frame: DataFrame, fields: Fields) -> Records:
    if set(frame.columns) >= _KAFKA_COLUMNS and dict(frame.dtypes)["value"] == "binary":
        return _messages(frame, fields)
    return table(frame, fields, "the DataFrame", sql.lit("input"), sql.spark_partition_id())


def table(frame: DataFrame, fields: Fields, name: str, source: Column, part: Column) -> Records:
    """A column's name may hold anything, so it is quoted here and positional from then on."""
    quoted = ((each, frame[f"`{each.name.replace('`', '``')}`"]) for each in frame.schema)
    columns = [member for each, column in quoted for member in _members(each.name, column, each)]
    places = fields.locate([name for name, _, _ in columns], name)
    chosen = {name: columns[place] for name, place in places.items()}
    frame = frame.select(
        source.alias("source"),
        part.alias("part"),
        sql.monotonically_increasing_id().alias("index"),
        sql.struct(*(column.alias(name) for name, (_, column, _) in chosen.items())).alias("raw"),
    )
    cells = {
        field: _typed_cell(sql.col("raw")[name], chosen[name][2])
        for field, name in fields.columns.items()
    }
    return Records(frame, cells, sql.lit(True), _reread_rows)


def from_json(frame: DataFrame, fields: Fields) -> tuple[DataFrame, dict[Field, Cell], Column]:
    """Decode the column `text`, an object or a bare value. Returns a start on `Records`."""
    text = sql.col("text")
    is_object = text.startswith("{") & ~text.rlike(_DISPUTED_JSON)
    pair = sql.try_parse_json(
        sql.when(is_object, sql.concat(sql.lit("["), text, sql.lit(f',"{_END}"]')))
    )
    names = fields.columns
    # Each step is a column of its own, or Spark would take it again wherever it is used.
    frame = (
        frame.withColumn("pair", pair)
        .withColumn("event", sql.try_variant_get("pair", "$[0]", "variant"))
        .withColumns({name: _json_value(sql.col("event"), field) for field, name in names.items()})
        .withColumns({f"{name}_text": sql.col(name).try_cast("string") for name in names.values()})
    )
    is_plain = sql.try_variant_get("pair", "$[1]", "string") == _END
    cells = {field: _json_cell(name) for field, name in names.items()}
    if fields.needs_only_value:
        bare, inner = matching(text, r"(?!null)[\w.]+"), cells[VALUE]
        cells[VALUE] = Cell(
            sql.coalesce(inner.text, bare),
            inner.is_verbatim | bare.isNotNull(),
            inner.is_present | bare.isNotNull(),
        )
        is_plain |= bare.isNotNull()
    return frame, cells, is_plain & is_readable(text)


def is_readable(text: Column) -> Column:
    return sql.is_valid_utf8(text) & (sql.octet_length(text) < MAX_RECORD_BYTES)


def _json_value(event: Column, field: Field) -> Column:
    """A field is under its whole name, or under objects named by its first parts."""
    parts = field.name.split(".")
    paths = [[*parts[:depth], ".".join(parts[depth:])] for depth in range(len(parts))]
    values = [_at(event, path) for path in paths + [["$value"]] * (field == VALUE)]
    filled = [sql.when(~sql.is_variant_null(value), value) for value in values]
    return values[0] if len(values) == 1 else sql.coalesce(*filled, *values)


def _at(value: Column, path: list[str]) -> Column:
    for name in path:
        value = value.try_cast(types.StructType().add(name, types.VariantType()))[name]
    return value


def _json_cell(name: str) -> Cell:
    is_verbatim = sql.schema_of_variant(name).isin("STRING", "BIGINT", "BOOLEAN")
    return Cell(sql.col(f"{name}_text"), is_verbatim, sql.col(name).isNotNull())


def _members(
    name: str, column: Column, field: types.StructField
) -> Iterator[tuple[str, Column, types.DataType]]:
    yield name, column, field.dataType
    if isinstance(field.dataType, types.StructType):
        for member in field.dataType:
            yield from _members(f"{name}.{member.name}", column[member.name], member)


def _typed_cell(column: Column, dtype: types.DataType) -> Cell:
    text, time = column.cast("string"), None
    is_verbatim = sql.lit(isinstance(dtype, (*_VERBATIM_TYPES, types.DateType)))
    if isinstance(dtype, types.StringType | types.BinaryType):
        is_verbatim = sql.is_valid_utf8(text)
    elif isinstance(dtype, types.DoubleType):
        # Java gives these an exponent, which a count or an epoch time must not have.
        spelt_out = sql.when(column.between(1e7, 1e15), column.try_cast("decimal(28,10)"))
        text = sql.when(~sql.isnan(column), sql.coalesce(spelt_out.cast("string"), text))
    elif isinstance(dtype, types.FloatType):
        text = sql.when(~sql.isnan(column), text)
    elif isinstance(dtype, types.TimestampType):
        time = sql.unix_micros(column)
    elif isinstance(dtype, types.TimestampNTZType | types.DateType):
        time = micros_in_utc(column)
    return Cell(text, is_verbatim, sql.lit(True), time)


def _reread_rows(reader: EventReader, source: str, numbers: list[int], raw: pl.Series) -> Events:
    rows = raw.struct.unnest()
    reader.fields.saw(reader.fields.columns)

    def origins(chosen: Sequence[int]) -> list[Origin]:
        raws = zip(chosen, raw_rows(rows, reader.fields, chosen), strict=True)
        return [Origin(source, f"row {numbers[row]}", each) for row, each in raws]

    return reader.read(table_records(rows), origins)


def _messages(messages: DataFrame, fields: Fields) -> Records:
    frame = messages.select(
        sql.concat_ws("/", "topic", "partition").alias("source"),
        sql.lit(0).alias("part"),
        sql.col("offset").alias("index"),
        sql.struct("key", "value", sql.unix_millis("timestamp").alias("time")).alias("raw"),
        sql.col("value").cast("string").alias("text"),
        "topic",
    )
    frame, cells, is_plain = from_json(frame, fields)
    key, time, yes = sql.col("raw.key").cast("string"), sql.col("raw.time"), sql.lit(True)
    metadata = {
        # A key that starts with a zero byte may be in the Schema Registry's format.
        KEY: Cell(key, sql.is_valid_utf8(key) & ~key.startswith("\0"), yes),
        TIME: Cell(sql.lit("a time"), ~yes, yes, time * 1000),
        TOPIC: Cell(sql.col("topic"), yes, yes),
    }
    cells = {field: metadata.get(field, cell) for field, cell in cells.items()}
    if TIME in cells:
        is_plain &= time >= 0
    return Records(frame, cells, is_plain, _reread_messages, has_offsets=True)


def _reread_messages(
    reader: EventReader, source: str, offsets: list[int], raw: pl.Series
) -> Events:
    topic, _, partition = source.rpartition("/")
    keys, values, times = (column.to_list() for column in raw.struct.unnest())
    messages = RawMessages(values, [(topic, int(partition), 0)], offsets, keys, times)
    return MessageDecoder(reader).decode(messages)
