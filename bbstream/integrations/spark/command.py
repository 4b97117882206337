"""`bbstream run --engine spark`."""

import logging
import math
import re
import time
from contextlib import ExitStack, closing

from pyspark.sql import DataFrame, SparkSession

from bbstream.errors import UsageError
from bbstream.events.reader import EventReader
from bbstream.integrations.spark import files, kafka
from bbstream.integrations.spark.checkpoint import START_AFRESH, Checkpoint
from bbstream.integrations.spark.outlets import DriverOutlet, Opener
from bbstream.integrations.spark.pipeline import Pipeline, check_spec
from bbstream.integrations.spark.records import from_frame
from bbstream.integrations.spark.session import session
from bbstream.integrations.spark.stream import Stream
from bbstream.integrations.spark.tasks import Release
from bbstream.runtime.context import Screen
from bbstream.runtime.endpoints import Endpoints
from bbstream.runtime.gates import GateClosed, Gates
from bbstream.runtime.options import Options
from bbstream.runtime.ranking import Order
from bbstream.runtime.signals import handling_signals
from bbstream.spec.model import SECOND, Spec

logger = logging.getLogger(__name__)
_POLL_SECONDS = 0.2


class Command:
    """All that can be refused is refused before Spark starts."""

    def __init__(self, spec: Spec, options: Options, endpoints: Endpoints, screen: Screen) -> None:
        check_spec(spec)
        _check_options(options, endpoints)
        self._spec = spec
        self._options = options
        self._endpoints = endpoints
        self._screen = screen
        self._gates = Gates(spec, options)
        self._order = Order.parse(spec, options.sort, options.top)
        self._fields = EventReader(spec).fields
        self._files: list[files.File] = []
        self._topics: dict[str, str | None] = {}
        if endpoints.source.kind == "file":
            self._files = files.survey(endpoints.source.names, self._fields)
        else:
            with closing(options.kafka.connect()) as cluster:
                self._topics = kafka.topic_ids(cluster, endpoints.source.names)
                self._settings = cluster.settings

    def run(self, master: str | None) -> None:
        addresses = (self._endpoints.source, *self._endpoints.outputs)
        needs_kafka = any(address.kind == "kafka" for address in addresses)
        with (
            session(self._spec.name, master, needs_kafka=needs_kafka) as spark,
            ExitStack() as stack,
        ):
            pipeline = self._open(spark, stack)
            is_cut_short = False
            if not self._topics:
                self._count_files(pipeline)
            elif pipeline.checkpoint:
                is_cut_short = self._follow_topics(pipeline)
            else:
                messages = self._messages(spark, as_stream=False)
                pipeline.step([from_frame(messages, self._fields)], Release.FINISH)
        logger.info("%s", pipeline.summary.ledger)
        self._judge(pipeline, is_cut_short)

    def _open(self, spark: SparkSession, stack: ExitStack) -> Pipeline:
        spec, options, state = self._spec, self._options, self._options.state
        checkpoint = Checkpoint(spark, f"file://{state.resolve()}") if state else None
        is_live = bool(self._topics)
        pipeline = Pipeline(spark, spec, options, self._endpoints, checkpoint, is_live=is_live)
        commit = pipeline.commit
        if commit.number:
            if commit.topics != self._topics:
                before = f"kafka:{', kafka:'.join(commit.topics)}" if commit.topics else "files"
                raise UsageError(
                    f"The saved counts came from {before}. The input has changed since, or its "
                    f"topic was recreated. {START_AFRESH}"
                )
            ignored = " --since is only for a first run." if options.since is not None else ""
            logger.info("Resuming from saved state, with %d keys.%s", commit.keys, ignored)
        commit.topics = self._topics
        self._files = files.not_yet_counted(self._files, commit.files)
        table = None
        if options.format == "table":
            sink = stack.enter_context(closing(self._screen.table(self._order, is_live=False)))
            table = DriverOutlet(sink, "-", is_sorted=True)
        pipeline.outlets = Opener(spec, options, commit.lengths, stack).outlets(
            self._endpoints, table
        )
        return pipeline

    def _count_files(self, pipeline: Pipeline) -> None:
        pipeline.commit.files |= {file.path: file.stamp for file in self._files}
        inputs = files.read(pipeline.spark, self._files, self._fields)
        pipeline.step(inputs, Release.PAUSE if pipeline.checkpoint else Release.FINISH)

    def _follow_topics(self, pipeline: Pipeline) -> bool:
        """Return whether a signal cut a bounded run short."""
        options, first = self._options, pipeline.commit.number
        messages = self._messages(pipeline.spark, as_stream=True)
        with handling_signals() as stop:
            stream = Stream(pipeline, messages, until_end=options.until_end)
            deadline = time.monotonic() + (options.duration or math.inf) / SECOND
            while stream.query.isActive and not stop():
                # Spark may take longer to start than --for allows.
                if time.monotonic() > deadline and pipeline.commit.number > first:
                    break
                time.sleep(_POLL_SECONDS)
            failure = stream.query.exception()
            stream.stop()
            if error := stream.error or failure:
                raise error
            pipeline.step([], Release.PAUSE)
            return stop() and bool(options.until_end or options.duration)

    def _messages(self, spark: SparkSession, *, as_stream: bool) -> DataFrame:
        topics, since = list(self._topics), self._options.since
        return kafka.read_topics(spark, self._settings, topics, since, as_stream=as_stream)

    def _judge(self, pipeline: Pipeline, is_cut_short: bool) -> None:
        if self._gates.are_set and is_cut_short:
            raise GateClosed("The run was stopped early, so its gate stays closed.")
        pipeline.check_baseline()
        self._gates.decide(pipeline.summary.ledger.accepted)
        if pipeline.summary.verdict:
            raise pipeline.summary.verdict


def _check_options(options: Options, endpoints: Endpoints) -> None:
    is_kafka, is_ranked = endpoints.source.kind == "kafka", options.sort or options.top
    refusals = {
        "--follow: Spark reads each file once, whole. Run again with --state for new files.": (
            options.follow
        ),
        "--for with files: Spark reads them to their end.": options.duration and not is_kafka,
        "--require: no one machine sees every key. Use an alert and --fail-on-alert.": (
            options.require is not None
        ),
        "--metrics: use Spark's own metrics.": options.metrics,
        "--kafka-client: Spark reads Kafka with its own.": options.kafka.client != "auto",
        "--schema-registry: decode with Spark's from_avro, and use the Python API.": (
            options.kafka.schema_registry and is_kafka
        ),
        "--sort and --top with --state or Kafka output: they hold reports back.": (
            is_ranked and (options.state or endpoints.reports.kind == "kafka")
        ),
        "Kafka input without --state DIR, its checkpoint, unless --until-end alone ends it.": (
            is_kafka and not options.state and (options.duration or not options.until_end)
        ),
        "a URL as --state: name a folder that every machine mounts, or use the Python API.": (
            re.match(r"\w+:/", str(options.state))
        ),
    }
    for reason, is_asked in refusals.items():
        if is_asked:
            raise UsageError(f"--engine spark can't take {reason}")
