"""DataFrames in, reports out."""

import logging
import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from pyspark.sql import DataFrame, types
from pyspark.sql import functions as sql
from pyspark.sql.streaming.query import StreamingQuery

from bbstream.errors import UsageError
from bbstream.events.fields import Fields
from bbstream.integrations.spark.checkpoint import Checkpoint
from bbstream.integrations.spark.outlets import Opener
from bbstream.integrations.spark.pipeline import Pipeline, check_spec
from bbstream.integrations.spark.records import from_frame
from bbstream.integrations.spark.stream import Stream
from bbstream.integrations.spark.tasks import Release
from bbstream.runtime.endpoints import STANDARD, resolve
from bbstream.runtime.options import KafkaOptions, Options
from bbstream.spec.measures import PARTS, Shape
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
    spec = _checked(spec)
    options = Options(inputs=STANDARD, to=STANDARD, kafka=_kafka(brokers, kafka_config))
    records, endpoints = from_frame(events, Fields(spec)), resolve(spec, options)
    pipeline = Pipeline(events.sparkSession, spec, options, endpoints, None, is_live=False)
    kept = _FrameOutlet(events.sparkSession.createDataFrame([], _report_type(spec)))
    with ExitStack() as stack:
        pipeline.outlets = Opener(spec, options, {}, stack).outlets(endpoints, kept)
        pipeline.step([records], Release.FINISH)
    logger.info("%s", pipeline.summary.ledger)
    pipeline.check_baseline()
    return kept.frame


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
    spec, spark = _checked(spec), events.sparkSession
    if isinstance(spec.emit, AtEnd):
        raise UsageError("`emit at end` would never report, as a started query has no end.")
    options = Options(inputs=STANDARD, kafka=_kafka(brokers, kafka_config))
    from_frame(events, Fields(spec))  # so that a missing column is refused here
    endpoints, saved = resolve(spec, options), Checkpoint(spark, str(checkpoint))
    pipeline = Pipeline(spark, spec, options, endpoints, saved, is_live=True)
    # Output files stay open for as long as the query holds on to them.
    opener = Opener(spec, options, pipeline.commit.lengths, ExitStack())
    pipeline.outlets = opener.outlets(endpoints)
    return Stream(pipeline, events, until_end=False).query


class _FrameOutlet:
    takes_json = True

    def __init__(self, empty: DataFrame) -> None:
        self.frame = empty

    def send(self, rows: DataFrame) -> None:
        report = sql.from_json(sql.col("value").cast("string"), self.frame.schema)
        self.frame = rows.select(sql.inline(sql.array(report))).persist()
        self.frame.count()

    def sync(self) -> dict[str, int]:
        return {}


def _checked(spec: Spec) -> Spec:
    check_spec(spec)
    return bind(spec, os.environ)


def _kafka(brokers: str | None, config: str | Path | None) -> KafkaOptions:
    return KafkaOptions(brokers or os.getenv("BBSTREAM_BROKERS"), Path(config) if config else None)


def _report_type(spec: Spec) -> types.StructType:
    text, number = types.StringType(), types.DoubleType()
    count = types.LongType() if spec.halflife is None else number
    shapes = {
        Shape.NUMBER: number,
        Shape.INTERVAL: types.ArrayType(number),
        Shape.DISTRIBUTION: types.ArrayType(number),
        Shape.COMPONENTS: types.ArrayType(
            _struct(dict.fromkeys(("weight", "alpha", "beta"), number))
        ),
        Shape.REGION: types.ArrayType(types.ArrayType(number)),
        Shape.ESTIMATE: _struct(dict.fromkeys(PARTS[Shape.ESTIMATE], number)),
    }
    columns: dict[str, types.DataType] = {
        "spec": text,
        "revision": text,
        "key": _struct({field.name: text for field in spec.key_fields}),
        "window": _struct(dict.fromkeys(("start", "end") if spec.window else (), text)),
        **dict.fromkeys(("n", "successes", "failures"), count),
        **{item.name: shapes[item.measure.definition.shape] for item in spec.report},
        "alerts": _struct({alert.name: text for alert in spec.alerts}),
    }
    # Parquet and most tables can't hold an empty struct.
    return _struct({name: each for name, each in columns.items() if each != _struct({})})


def _struct(members: Mapping[str, types.DataType]) -> types.StructType:
    return types.StructType([types.StructField(*member) for member in members.items()])
