"""The Kafka reader and producer that use librdkafka, which `bbstream[fast]` installs."""

# ruff: noqa: SLF001 (the names of librdkafka's own errors start with _, and are public)

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import groupby
from typing import Any

import confluent_kafka
from confluent_kafka import KafkaError, Message
from kafka import TopicPartition, errors

from bbstream.connectors.kafka.cluster import Cluster, Offsets
from bbstream.connectors.kafka.faults import raise_if_permanent
from bbstream.connectors.kafka.producer import ProduceBatch
from bbstream.connectors.kafka.reader import Getters, OutOfRange, PartitionRun
from bbstream.errors import BbstreamError

# The client's own log is silenced, because `TopicMonitor` already logs each outage once.
_client_log = logging.getLogger("confluent_kafka")
_client_log.addHandler(logging.NullHandler())

_PASSING_ERRORS = {
    KafkaError._TRANSPORT,
    KafkaError._ALL_BROKERS_DOWN,
    KafkaError._TIMED_OUT,
    KafkaError._RESOLVE,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError._UNKNOWN_TOPIC,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError.UNKNOWN_TOPIC_ID,
}
_OWN_ERRORS = {KafkaError._INVALID_ARG: errors.KafkaConfigurationError}
_MOST_AT_ONCE = 1_000_000
_TURN_SECONDS = 1.0


def _headers(message: Any) -> Any:
    try:
        return message.headers()
    except (UnicodeDecodeError, SystemError):  # a header's name is not valid text
        return None


class ConfluentReader:
    name = "confluent-kafka"
    getters = Getters(
        Message.value,
        Message.key,
        Message.offset,
        lambda message: message.timestamp()[1],
        _headers,
    )

    def __init__(self, cluster: Cluster, on_demand: bool) -> None:
        options = {
            "group.id": "bbstream",  # required, though no group is joined or committed to
            "isolation.level": "read_committed",
            "auto.offset.reset": "error",
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "enable.partition.eof": True,
            "check.crcs": True,
            "fetch.max.bytes": 16 * 2**20,
            # librdkafka always fetches in the background, so it can't honour `on_demand`. Instead
            # the broker waits for 128 KiB or 250 ms, so that each message doesn't cost a fetch.
            "fetch.min.bytes": 2**17 if on_demand else 1,
            "fetch.wait.max.ms": 250 if on_demand else 50,
            "fetch.error.backoff.ms": 100,
            # By default a full queue stops fetching for a whole second.
            "fetch.queue.backoff.ms": 5,
        }
        self._consumer = _made(confluent_kafka.Consumer, cluster, options, {})
        self._first: Message | None = None  # got by `fetch`, for the next `read` to return
        self._ends_met: Offsets = {}
        self._topics: set[str] = set()

    def add(self, starts: Offsets) -> None:
        self._topics |= {partition.topic for partition in starts}
        self._consumer.incremental_assign(
            [confluent_kafka.TopicPartition(t, index, at) for (t, index), at in starts.items()]
        )

    def fetch(self, timeout: float) -> None:
        """Wait for one message, and keep it for `read`. librdkafka's threads do the fetching."""
        if self._first is None:
            self._first = self._consumer.poll(timeout)

    def read(self, timeout: float, limit: int) -> list[PartitionRun]:
        self.fetch(timeout)  # with a timeout, `consume` would wait for a full batch
        first, self._first = self._first, None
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
        # An error with no topic is about the consumer group, which we don't use, so it is ignored.
        elif notice.topic() and error.code() not in _PASSING_ERRORS:
            cause = _translated(error)
            raise_if_permanent(cause, f"let us read {partition.topic}")
            if not isinstance(cause, errors.RetriableError):
                raise BbstreamError(f"Reading {partition.topic} from Kafka failed: {error.str()}")


class ConfluentProducer:
    def __init__(self, cluster: Cluster, transactional_id: str | None, batch_bytes: int) -> None:
        failures: list[KafkaError] = []
        options = {
            "enable.idempotence": True,
            "partitioner": "murmur2_random",  # as Java and kafka-python do
            "allow.auto.create.topics": False,
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: failures.append(error),
            # The client waits this long if a transaction starts before the last one has closed.
            "retry.backoff.ms": 10,
        }
        options |= {"transactional.id": transactional_id} if transactional_id else {}
        self._producer = _made(
            confluent_kafka.Producer, cluster, options, {"batch.size": batch_bytes}
        )
        self._failures = failures

    def init_transactions(self) -> None:
        self._patiently(self._producer.init_transactions)

    def deliver(self, batches: Iterable[ProduceBatch]) -> None:
        producer = self._producer
        with _as_kafka_errors():
            for topic, pairs, partition in batches:
                place = -1 if partition is None else partition
                for key, value in pairs:
                    try:
                        producer.produce(topic, value, key, place)
                    except BufferError:
                        self._flush()
                        producer.produce(topic, value, key, place)
            self._flush()

    def transact(self, batches: Iterable[ProduceBatch]) -> None:
        producer = self._producer
        try:
            with _as_kafka_errors():
                producer.begin_transaction()
            self.deliver(batches)
            self._patiently(producer.commit_transaction)
        except errors.KafkaError:
            with suppress(confluent_kafka.KafkaException):
                producer.abort_transaction(_TURN_SECONDS)
            raise

    def discard(self) -> None:
        if self._producer is None:
            return
        # Purging the producer blocks, and so does dropping its last reference: do both on a thread.
        dropped, self._producer = [self._producer], None
        threading.Thread(target=lambda: dropped.pop().purge(), daemon=True).start()

    def _flush(self) -> None:
        while (producer := self._producer) is not None and producer.flush(_TURN_SECONDS):
            pass
        if self._failures:
            # One refused message fails the rest with local errors, so raise the broker's error.
            raise _translated(min(self._failures, key=lambda failure: failure.code() < 0))
        if self._producer is None:
            raise errors.KafkaConnectionError("the producer was given up")

    def _patiently(self, action: Callable[[float], None]) -> None:
        """Retry `action` with short timeouts, to notice a `discard` and to renew OAuth tokens."""
        while (producer := self._producer) is not None:
            with _as_kafka_errors():
                try:
                    producer.poll(0)
                    return action(_TURN_SECONDS)
                except confluent_kafka.KafkaException as error:
                    if not error.args[0].retriable():
                        raise
        raise errors.KafkaConnectionError("the producer was given up")


def _made(
    client: Callable[[dict[str, Any]], Any],
    cluster: Cluster,
    own: dict[str, Any],
    fixed: dict[str, Any],
) -> Any:
    with _as_kafka_errors():
        return client(cluster.settings.for_librdkafka(own | {"logger": _client_log}) | fixed)


@contextmanager
def _as_kafka_errors() -> Iterator[None]:
    try:
        yield
    except confluent_kafka.KafkaException as error:
        raise _translated(error.args[0]) from None


def _translated(error: KafkaError) -> Exception:
    """The matching kafka-python error. Negative codes are librdkafka's, the rest the broker's."""
    code = error.code()
    kind = errors.for_code(code) if code > 0 else _OWN_ERRORS.get(code, errors.KafkaError)
    return kind(error.str())  # type: ignore[no-any-return]
