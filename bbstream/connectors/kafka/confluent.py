"""The reader of the extra `fast`, on librdkafka."""

# ruff: noqa: SLF001 (the names of librdkafka's own errors start with _, and are public)

import logging
from collections.abc import Iterable
from itertools import groupby

import confluent_kafka
from confluent_kafka import KafkaError, Message
from kafka import TopicPartition

from bbstream.connectors.kafka.cluster import Cluster, Offsets
from bbstream.connectors.kafka.reader import Getters, OutOfRange, PartitionRun
from bbstream.errors import BbstreamError

# Outages are logged once, by whoever watches the topics.
_client_log = logging.getLogger("confluent_kafka")
_client_log.addHandler(logging.NullHandler())

_PASSING_ERRORS = {
    KafkaError._TRANSPORT,
    KafkaError._ALL_BROKERS_DOWN,
    KafkaError._TIMED_OUT,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError._UNKNOWN_TOPIC,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError.UNKNOWN_TOPIC_ID,
}
_MOST_AT_ONCE = 1_000_000


class ConfluentReader:
    name = "confluent-kafka"
    getters = Getters(
        Message.value,
        Message.key,
        Message.offset,
        lambda message: message.timestamp()[1],
    )

    def __init__(self, cluster: Cluster) -> None:
        options = {
            "group.id": "bbstream",  # required, though no group is joined or committed to
            "isolation.level": "read_committed",
            "auto.offset.reset": "error",
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "enable.partition.eof": True,
            "check.crcs": True,
            "fetch.max.bytes": 16 * 2**20,
            "fetch.wait.max.ms": 50,
            "fetch.error.backoff.ms": 100,
            # By default a full queue stops fetching for a whole second.
            "fetch.queue.backoff.ms": 5,
            "logger": _client_log,
        }
        self._consumer = confluent_kafka.Consumer(cluster.settings.for_librdkafka() | options)
        self._ends_met: Offsets = {}
        self._topics: set[str] = set()

    def add(self, starts: Offsets) -> None:
        self._topics |= {partition.topic for partition in starts}
        self._consumer.incremental_assign(
            [confluent_kafka.TopicPartition(t, index, at) for (t, index), at in starts.items()]
        )

    def read(self, timeout: float, limit: int) -> list[PartitionRun]:
        # With a timeout, `consume` would wait for a full batch.
        first = self._consumer.poll(timeout)
        if first is None:
            return []
        messages = [first, *self._consumer.consume(min(limit - 1, _MOST_AT_ONCE), 0)]
        if any(map(Message.error, messages)):
            for notice in filter(Message.error, messages):
                self._handle_event(notice)
            messages = [message for message in messages if not message.error()]
        return [
            (TopicPartition(topic, partition), list(run))
            for topic, group in self._by_topic(messages)
            for partition, run in groupby(group, Message.partition)
        ]

    def passed(self, partition: TopicPartition) -> int:
        return self._ends_met.get(partition, 0)

    def close(self) -> None:
        self._consumer.close()

    def _by_topic(self, messages: list[Message]) -> Iterable[tuple[str | None, Iterable[Message]]]:
        if len(self._topics) == 1:
            return [(topic, messages) for topic in self._topics]
        return groupby(messages, Message.topic)

    def _handle_event(self, notice: Message) -> None:
        error, partition = notice.error(), TopicPartition(notice.topic(), notice.partition())
        assert error
        if error.code() == KafkaError._PARTITION_EOF:
            self._ends_met[partition] = notice.offset() or 0
        elif error.code() in (KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION):
            raise OutOfRange(partition)
        # A notice with no topic is about the group, which we don't use.
        elif notice.topic() and error.code() not in _PASSING_ERRORS:
            raise BbstreamError(f"Reading {partition.topic} from Kafka failed: {error.str()}")
