"""Sets up Spark's Kafka connector from the same brokers and properties as a local run."""

from collections.abc import Callable, Sequence
from contextlib import closing

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql

from bbstream.connectors.kafka.cluster import Cluster
from bbstream.connectors.kafka.monitor import TopicMonitor
from bbstream.connectors.kafka.settings import Sasl, Settings
from bbstream.connectors.kafka.tls import Tls
from bbstream.connectors.kafka.tuning import for_java
from bbstream.errors import UsageError

_LOGIN_MODULES = {"PLAIN": "plain.PlainLoginModule", "SCRAM": "scram.ScramLoginModule"}


def topic_writer(cluster: Cluster, topic: str) -> Callable[[DataFrame], None]:
    """Make a writer that sends rows to a topic straight from the executors, at least once."""
    cluster.ensure_topic(topic)
    size = {"kafka.max.request.size": str(cluster.settings.number("max.request.size"))}
    options = client_options(cluster.settings) | size | {"topic": topic}

    def write(rows: DataFrame) -> None:
        messages = rows.select(sql.col("name").alias("key"), "value")
        messages.write.format("kafka").options(**options).save()

    return write


def topic_ids(cluster: Cluster, topics: Sequence[str]) -> dict[str, str | None]:
    """Look up the topics' IDs. Unlike Spark, this fails at once on a missing topic or broker."""
    with closing(TopicMonitor(cluster, topics)) as monitor:
        return {name: topic.id for name, topic in monitor.topics.items()}


def read_topics(
    spark: SparkSession,
    settings: Settings,
    topics: Sequence[str],
    since: int | None,
    *,
    as_stream: bool,
    with_headers: bool,
) -> DataFrame:
    options = (
        {"kafka.max.poll.records": "20000"}
        | client_options(settings)
        | {
            "subscribe": ",".join(topics),
            "includeHeaders": str(with_headers).lower(),
            "kafka.isolation.level": "read_committed",
            "kafka.allow.auto.create.topics": "false",
        }
    )
    if since is None:
        options["startingOffsets"] = "earliest"
    else:
        options["startingTimestamp"] = str(since // 1000)
        options["startingOffsetsByTimestampStrategy"] = "latest"
    return (spark.readStream if as_stream else spark.read).format("kafka").options(**options).load()


def client_options(settings: Settings) -> dict[str, str]:
    options = {"bootstrap.servers": settings.brokers, "security.protocol": settings.protocol}
    options |= {name: str(value) for name, value in for_java(settings.tuning).items()}
    if isinstance(settings.sasl, Sasl):
        options |= _sasl_options(settings.sasl)
    elif settings.sasl:
        raise UsageError(
            "OAuth and MSK IAM are for the local engine. On Spark, set up its Kafka source "
            "yourself, and pass that to bbstream's `start` or `reports`."
        )
    options |= _tls_options(settings.tls) if settings.tls else {}
    return {f"kafka.{name}": value for name, value in options.items()}


def _sasl_options(sasl: Sasl) -> dict[str, str]:
    def quoted(text: str) -> str:
        return '"{}"'.format(text.replace("\\", "\\\\").replace('"', '\\"'))

    module = f"org.apache.kafka.common.security.{_LOGIN_MODULES[sasl.mechanism[:5]]}"
    login = f"username={quoted(sasl.username)} password={quoted(sasl.password)}"
    return {"sasl.mechanism": sasl.mechanism, "sasl.jaas.config": f"{module} required {login};"}


def _tls_options(tls: Tls) -> dict[str, str]:
    pem = tls.for_librdkafka()
    options = {"endpoint.identification.algorithm": "https" if tls.context.check_hostname else ""}
    if authorities := pem.get("ssl.ca.pem"):
        options |= {"truststore.type": "PEM", "truststore.certificates": authorities}
    if identity := pem.get("ssl.key.pem"):
        options["keystore.type"] = "PEM"
        # Prefix the key with "secret": Spark hides values with that word from its plans and logs.
        options["keystore.key"] = options["keystore.certificate.chain"] = f"secret\n{identity}"
    if password := pem.get("ssl.key.password"):
        options["key.password"] = password
    return {f"ssl.{name}": value for name, value in options.items()}
