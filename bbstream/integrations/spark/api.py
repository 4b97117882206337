"""The Python API for Spark: `reports` for a batch DataFrame, and `start` for a stream."""

import logging
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame, types
from pyspark.sql import functions as sql
from pyspark.sql.streaming.query import StreamingQuery

from bbstream.errors import UsageError
from bbstream.integrations.spark.checkpoint import CheckpointFolder
from bbstream.integrations.spark.driver import Driver, check_spec
from bbstream.integrations.spark.inputs import from_frame
from bbstream.integrations.spark.outputs import SparkOutputs
from bbstream.integrations.spark.stream import Stream
from bbstream.runtime.io.endpoints import REPORTS, STANDARD, resolve
from bbstream.runtime.options import KafkaOptions, Options
from bbstream.spec.columns import Schema, json_type, report_schema
from bbstream.spec.model import AtEnd, Spec
from bbstream.spec.variables import bind

logger = logging.getLogger(__name__)


def reports(
    spec: Spec,
    events: DataFrame,
    *,
    brokers: str | None = None,
    kafka_config: str | Path | None = None,
) -> DataFrame:
    """Count a batch DataFrame now, and return its reports as a cached DataFrame.

    The two DataFrames stand in for the spec's `from` and `to`. Alerts and rejects go where the spec
    says, as with `bbstream run --to -`.
    """
    if events.isStreaming:
        raise UsageError("This DataFrame is a stream. Pass it to `start`.")
    spec = _checked(spec, goes_on=False)
    options = Options(inputs=STANDARD, to=STANDARD, kafka=_kafka(brokers, kafka_config))
    given, endpoints = from_frame(events, spec), resolve(spec, options)
    spark, schema = events.sparkSession, _spark_type(report_schema(spec))
    found = spark.createDataFrame([], schema)

    def keep(rows: DataFrame) -> None:
        nonlocal found
        report = sql.from_json(sql.col("value").cast("string"), found.schema)
        found = rows.select(sql.inline(sql.array(report))).persist()
        found.count()

    driver = Driver(spark, spec, options, None, is_live=False)
    with ExitStack() as stack:
        driver.outputs = SparkOutputs(spec, options, endpoints, {}, stack, writers={REPORTS: keep})
        driver.step(lambda _: given, "finish")
    logger.info("%s", driver.summary.records)
    driver.check_baseline()
    return found


def start(
    spec: Spec,
    events: DataFrame,
    checkpoint: str | Path,
    *,
    brokers: str | None = None,
    kafka_config: str | Path | None = None,
) -> StreamingQuery:
    """Start a query that counts a streaming DataFrame, which stands in for the spec's `from`.

    Reports, alerts and rejects go where the spec says. `checkpoint` is a folder or a URI that the
    driver and every executor can reach.
    """
    if not events.isStreaming:
        raise UsageError("This DataFrame is not a stream. Pass it to `reports`.")
    spec, spark = _checked(spec, goes_on=True), events.sparkSession
    if isinstance(spec.emit, AtEnd):
        raise UsageError("`emit at end` would never report, as a started query has no end.")
    options = Options(inputs=STANDARD, kafka=_kafka(brokers, kafka_config))
    from_frame(events, spec)  # refuses a missing column now, rather than inside the query
    endpoints, folder = resolve(spec, options), CheckpointFolder(spark, str(checkpoint))
    driver = Driver(spark, spec, options, folder, is_live=True)
    # This stack is never closed, as the query needs the output files for as long as it lives.
    driver.outputs = SparkOutputs(spec, options, endpoints, driver.commit.lengths, ExitStack())
    return Stream(driver, events, until_end=False).query


def _checked(spec: Spec, *, goes_on: bool) -> Spec:
    check_spec(spec, is_files=False, goes_on=goes_on)
    return bind(spec)


def _kafka(brokers: str | None, config: str | Path | None) -> KafkaOptions:
    return KafkaOptions(brokers or os.getenv("BBSTREAM_BROKERS"), Path(config) if config else None)


def _spark_type(schema: Schema) -> Any:
    match json_type(schema):
        case "object":
            members = {name: _spark_type(each) for name, each in schema["properties"].items()}
            # Parquet and most tables can't hold an empty struct.
            kept = (each for each in members.items() if each[1] != types.StructType())
            return types.StructType([types.StructField(*each) for each in kept])
        case "array":
            return types.ArrayType(_spark_type(schema["items"]))
        case "string":
            return types.StringType()
        case kind:
            return types.LongType() if kind == "integer" else types.DoubleType()
