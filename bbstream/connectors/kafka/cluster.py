"""The connection to a cluster, and what is asked of it apart from reading and writing."""

import logging
import re
import time
from collections.abc import Callable, Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from kafka import KafkaAdminClient, TopicPartition, errors
from kafka.admin import ConfigResource

from bbstream.connectors.kafka.background import GRACE_SECONDS, call
from bbstream.connectors.kafka.faults import failure_to_connect, logged_causes, raise_if_permanent
from bbstream.connectors.kafka.settings import read_settings
from bbstream.connectors.protocols import Stopped
from bbstream.errors import BbstreamError, UsageError

logger = logging.getLogger(__name__)

T = TypeVar("T")
Client = Literal["auto", "kafka-python", "confluent"]
Offsets = dict[TopicPartition, int]

EARLIEST, LATEST = -2, -1
# Room for a reject that quotes the largest message that a topic takes by default.
MAX_MESSAGE_BYTES = 8 * 2**20
_CONNECT_SECONDS = 5
_ANSWER_SECONDS = 60


class Topic(NamedTuple):
    id: str | None  # differs once a topic has been deleted and created again
    partitions: list[TopicPartition]


class Cluster:
    """Connects on first use. Only that first contact may fail: later outages are waited out."""

    def __init__(
        self,
        brokers: str | None = None,
        properties_file: Path | None = None,
        client: Client = "auto",
        stopping: Callable[[], bool] = lambda: False,
    ) -> None:
        self.settings = read_settings(brokers, properties_file)
        self.schema_registry_url = self.settings.schema_registry_url
        self.uses_confluent = client != "kafka-python" and bool(find_spec("confluent_kafka"))
        if client == "confluent" and not self.uses_confluent:
            raise UsageError("The confluent client is an extra: pip install 'bbstream[fast]'")
        self.stopping = stopping
        self._admin: Any = None

    def retry(self, action: Callable[[], T], doing: str) -> T:
        """Repeat `action` until it succeeds, is refused for good, or a stop is requested."""
        self._admin = self._admin or self._first_contact()
        give_up_at = warn_at = time.monotonic() + GRACE_SECONDS
        while time.monotonic() < give_up_at or not self.stopping():
            try:
                return call(action, _ANSWER_SECONDS, self.stopping)
            except errors.KafkaError as error:
                raise_if_permanent(error, doing)
                if time.monotonic() > warn_at:
                    logger.warning("Waiting for Kafka, to %s (%s).", doing, error)
                    warn_at = time.monotonic() + _ANSWER_SECONDS
            time.sleep(0.2)
        raise Stopped

    def ensure_topic(self, name: str, partitions: int = -1, **configs: str) -> Topic:
        """Create the topic if it is missing. By default it has the cluster's usual size."""
        configs["max.message.bytes"] = str(MAX_MESSAGE_BYTES)
        request = {name: {"num_partitions": partitions, "configs": configs}}

        def find_or_create() -> Topic:
            if topic := self.topics([name]).get(name):
                return topic
            (answer,) = self._admin.create_topics(request, raise_errors=False)["topics"]
            if answer["error_code"]:
                raise errors.for_code(answer["error_code"])(answer["error_message"])
            logger.info("Created the topic %s.", name)
            self._admin.wait_for_topics([name])
            return find_or_create()

        return self.retry(find_or_create, f"create the topic {name}")

    def close(self) -> None:
        if self._admin:
            self._admin.close()

    # The methods below ask once and may block: call them through `retry`, or in the background.

    def topics(self, names: Sequence[str]) -> dict[str, Topic]:
        """Those of the topics that exist."""
        found = {}
        for topic in self._admin.describe_topics(list(map(_checked_name, names))):
            name, error = topic["name"], errors.for_code(topic["error_code"])
            if error is errors.NoError:
                partitions = [TopicPartition(name, i) for i in range(len(topic["partitions"]))]
                found[name] = Topic(topic.get("topic_id") and str(topic["topic_id"]), partitions)
            elif error is not errors.UnknownTopicOrPartitionError:
                raise error(name)
        return found

    def topic_names(self) -> list[str]:
        return list(self._admin.list_topics())

    def offsets(
        self, partitions: Iterable[TopicPartition], when: int, committed: bool = False
    ) -> Offsets:
        """`when` is `EARLIEST`, `LATEST` or epoch milliseconds (-1 where nothing is that new)."""
        isolation = "read_committed" if committed else "read_uncommitted"
        found = self._admin.list_partition_offsets(dict.fromkeys(partitions, when), isolation)
        return {partition: answer.offset for partition, answer in found.items()}

    def cleanup_policy(self, topic: str) -> str | None:
        """None if we may not see it."""
        found = self._admin.describe_configs([ConfigResource("topic", topic)], config_filter="all")
        policy: str | None = found["topic"][topic].get("cleanup.policy", {}).get("value")
        return policy

    def _first_contact(self) -> Any:
        with logged_causes() as causes:
            try:
                return call(self._connect, 3 * _CONNECT_SECONDS, self.stopping)
            except errors.KafkaError as error:
                raise failure_to_connect(self.settings, causes or [error]) from None

    def _connect(self) -> Any:
        admin = KafkaAdminClient(
            **self.settings.for_kafka_python(), bootstrap_timeout_ms=_CONNECT_SECONDS * 1000
        )
        # Only now are the addresses used that the brokers give for themselves.
        for _ in range(10 * _CONNECT_SECONDS):
            try:
                admin.describe_topics([])
                return admin
            except errors.RetriableError:
                time.sleep(0.1)
        admin.close()
        raise BbstreamError(
            f"Kafka answers at {self.settings.brokers}, but can't be reached at the address that "
            "it gives for itself. Check the broker's advertised.listeners."
        )


def _checked_name(topic: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", topic):
        raise UsageError(
            f"{topic!r} can't be a topic's name: use up to 249 letters, digits, '.', '_' and '-'."
        )
    return topic
