"""`bbstream run --engine spark`: its options, its Spark session, and its exit status."""

import logging
import math
import os
import re
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

import pyspark
from py4j.protocol import Py4JError, Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from bbstream.errors import BbstreamError, UsageError
from bbstream.events.reader import EventReader
from bbstream.integrations.hosts import check_source
from bbstream.integrations.spark import files, kafka
from bbstream.integrations.spark.checkpoint import START_AFRESH, CheckpointFolder
from bbstream.integrations.spark.driver import Driver, check_spec
from bbstream.integrations.spark.inputs import from_frame
from bbstream.integrations.spark.outputs import SparkOutputs
from bbstream.integrations.spark.stream import Stream
from bbstream.runtime.gates import Gates
from bbstream.runtime.gates.rejects import RejectShares
from bbstream.runtime.io.destinations import Screen
from bbstream.runtime.io.endpoints import REPORTS, Endpoints
from bbstream.runtime.io.ranking import Order
from bbstream.runtime.options import Options
from bbstream.runtime.pipeline import log_resuming
from bbstream.runtime.signals import handling_signals
from bbstream.spec.durations import SECOND
from bbstream.spec.model import Spec

logger = logging.getLogger(__name__)
KAFKA_CONNECTOR = f"org.apache.spark:spark-sql-kafka-0-10_2.13:{pyspark.__version__}"
# If any of these is set, spark-submit or the user has configured Spark, so our defaults stay out.
_OWN_SETTINGS = ("PYSPARK_GATEWAY_PORT", "PYSPARK_SUBMIT_ARGS", "SPARK_CONF_DIR", "SPARK_REMOTE")
_ON_ONE_MACHINE = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
}
_LONGEST_CAUSE = 500
_POLL_SECONDS = 0.2


class Command:
    """One run on Spark. Its options are checked first, since Spark is slow to start."""

    def __init__(self, spec: Spec, options: Options, endpoints: Endpoints, screen: Screen) -> None:
        check_source(endpoints.source, "Spark")
        check_spec(spec, is_files=not endpoints.source.topics, goes_on=bool(options.state))
        _check_options(options, endpoints)
        self._spec = spec
        self._options = options
        self._endpoints = endpoints
        self._screen = screen
        self._gates = Gates(spec, options)
        Order.parse(spec, options.sort, options.top)
        self._reader = EventReader(spec)
        self._files: list[files.File] = []
        self._topics: dict[str, str | None] = {}
        if not endpoints.source.topics:
            self._files = files.list_files(endpoints.source.names)
        else:
            with closing(options.kafka.connect()) as cluster:
                self._topics = kafka.topic_ids(cluster, endpoints.source.names)
                self._settings = cluster.settings

    def run(self, master: str | None) -> None:
        addresses = (self._endpoints.source, *self._endpoints.outputs.values())
        needs_kafka = any(address.topics for address in addresses)
        with (
            _session(self._spec.name, master, needs_kafka=needs_kafka) as spark,
            ExitStack() as stack,
        ):
            driver = self._open(spark, stack)
            is_cut_short = False
            if not self._topics:
                self._count_files(driver)
            elif driver.checkpoint:
                is_cut_short = self._follow_topics(driver)
            else:
                given = from_frame(self._messages(spark, as_stream=False), self._spec)
                driver.step(lambda _: given, "finish")
        logger.info("%s", driver.summary.records)
        self._check_exit_conditions(driver, is_cut_short)

    def _open(self, spark: SparkSession, stack: ExitStack) -> Driver:
        spec, options, state = self._spec, self._options, self._options.state
        checkpoint = CheckpointFolder(spark, f"file://{state.resolve()}") if state else None
        is_live = bool(self._topics)
        driver = Driver(spark, spec, options, checkpoint, is_live=is_live)
        commit = driver.commit
        if commit.number:
            if commit.topics != self._topics:
                before = f"kafka:{', kafka:'.join(commit.topics)}" if commit.topics else "files"
                raise UsageError(
                    f"The saved counts came from {before}. The input has changed since, or its "
                    f"topic was recreated. {START_AFRESH}"
                )
            log_resuming(commit.keys, options)
        commit.topics = self._topics
        self._files = files.not_yet_counted(self._files, commit.files)
        driver.outputs = SparkOutputs(
            spec, options, self._endpoints, commit.lengths, stack, self._screen
        )
        return driver

    def _count_files(self, driver: Driver) -> None:
        driver.commit.files |= {file.path: file.stamp for file in self._files}
        make_input = partial(files.from_files, driver.spark, self._files, self._reader)
        driver.step(make_input, "pause" if driver.checkpoint else "finish")

    def _follow_topics(self, driver: Driver) -> bool:
        """Stream the topics. Return whether a signal stopped the run before its planned end."""
        options, first = self._options, driver.commit.number
        messages = self._messages(driver.spark, as_stream=True)
        with handling_signals() as stop:
            stream = Stream(driver, messages, until_end=options.until_end)
            deadline = time.monotonic() + (options.duration or math.inf) / SECOND
            while stream.query.isActive and not stop():
                # Wait for a first commit even past the deadline, as Spark may be slow to start.
                if time.monotonic() > deadline and driver.commit.number > first:
                    break
                time.sleep(_POLL_SECONDS)
            failure = stream.query.exception()
            stream.stop()
            if error := stream.error or failure:
                raise error
            driver.step(None, "pause")
            return stop() and options.is_bounded

    def _messages(self, spark: SparkSession, *, as_stream: bool) -> DataFrame:
        topics, since = list(self._topics), self._options.since
        headers = self._reader.fields.needs_headers
        return kafka.read_topics(
            spark, self._settings, topics, since, as_stream=as_stream, with_headers=headers
        )

    def _check_exit_conditions(self, driver: Driver, is_cut_short: bool) -> None:
        if is_cut_short:
            self._gates.stop_early()
        driver.check_baseline()
        summary = driver.summary
        shares = summary.reject_shares or RejectShares(self._spec)
        self._gates.check_input(summary.records.accepted, shares, summary.input_warnings())
        if summary.verdict:
            raise summary.verdict


def _check_options(options: Options, endpoints: Endpoints) -> None:
    is_kafka, is_ranked = endpoints.source.topics, options.sort or options.top
    refusals = {
        "--follow: Spark reads each file once, whole. Run again with --state for new files.": (
            options.follow
        ),
        "--for with files: Spark reads them to their end.": options.duration and not is_kafka,
        "--require: no one machine sees every key. Use an alert and --fail-on-alert.": (
            options.require is not None
        ),
        "--abort-when: a micro-batch can't be cut short. Use an alert and --fail-on-alert.": (
            options.abort_when is not None
        ),
        "--on-data-loss: set failOnDataLoss on Spark's source, and use the Python API.": (
            options.skips_lost
        ),
        "--alerts-since: recount with the local engine.": options.alerts_since is not None,
        "--metrics and --http: use Spark's own metrics.": options.metrics or options.http,
        "--kafka-client: Spark reads Kafka with its own.": options.kafka.client != "auto",
        "--schema-registry: decode with Spark's from_avro, and use the Python API.": (
            options.kafka.schema_registry and is_kafka
        ),
        "--sort and --top with --state or Kafka output: they hold reports back.": (
            is_ranked and (options.state or endpoints.outputs[REPORTS].topics)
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


@contextmanager
def _session(name: str, master: str | None, *, needs_kafka: bool) -> Iterator[SparkSession]:
    """Start a session or join the running one, and put Spark's failures in plain words."""
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
    is_running = SparkSession.getActiveSession() is not None
    try:
        spark = SparkSession.builder.config(map=_settings(name, master, needs_kafka)).getOrCreate()
        try:
            yield spark
        finally:
            if not is_running:
                spark.stop()
    except (PySparkException, Py4JError) as error:
        raise BbstreamError(f"Spark failed: {_cause(error)}") from error


def _settings(name: str, master: str | None, needs_kafka: bool) -> dict[str, Any]:
    settings = {
        "spark.app.name": f"bbstream {name}",
        "spark.ui.showConsoleProgress": "false",
        "spark.python.sql.dataFrameDebugging.enabled": "false",  # if on, it slows every expression
        "spark.sql.session.timeZone": "UTC",
    }
    if not any(variable in os.environ for variable in _OWN_SETTINGS):
        master = master or "local[*]"
        settings["spark.log.level"] = "FATAL"  # we report the error that fails a run ourselves
        if needs_kafka:
            settings["spark.jars.packages"] = KAFKA_CONNECTOR
    if master:
        settings["spark.master"] = master
    return settings | (_ON_ONE_MACHINE if master and master.startswith("local") else {})


def _cause(error: Exception) -> str:
    text = str(error.java_exception if isinstance(error, Py4JJavaError) else error)
    if "JAVA_GATEWAY_EXITED" in text:
        return "Java did not start: see why above. Spark needs Java 17 or later."
    if re.search(r"(?i)find (?:the )?data source: kafka", text):
        return f"it has no Kafka connector. Give spark-submit --packages {KAFKA_CONNECTOR}"
    if missing := re.search(r"No module named \S+", text):
        return f"{missing[0]} on an executor. Install bbstream[spark] there; see PYSPARK_PYTHON."
    return text.strip().partition("\n")[0][:_LONGEST_CAUSE]
