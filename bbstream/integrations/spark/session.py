"""Starts the Spark session of a command, and puts Spark's failures in plain words."""

import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyspark
from py4j.protocol import Py4JError, Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from bbstream.errors import BbstreamError

KAFKA_CONNECTOR = f"org.apache.spark:spark-sql-kafka-0-10_2.13:{pyspark.__version__}"
# If any of these is set, spark-submit or the user has configured Spark, so our defaults stay out.
_OWN_SETTINGS = ("PYSPARK_GATEWAY_PORT", "PYSPARK_SUBMIT_ARGS", "SPARK_CONF_DIR", "SPARK_REMOTE")
_ON_ONE_MACHINE = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
}
_LONGEST_CAUSE = 500


@contextmanager
def session(name: str, master: str | None, *, needs_kafka: bool) -> Iterator[SparkSession]:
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
