"""Reads raw, committed messages from given offsets, with either client."""

import contextlib
from bisect import bisect_left
from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

from kafka import KafkaConsumer, TopicPartition, errors

from bbstream.connectors.kafka.background import call
from bbstream.connectors.kafka.batches import CommittedRecords
from bbstream.connectors.kafka.cluster import Cluster, Offsets
from bbstream.connectors.kafka.faults import raise_if_permanent
from bbstream.connectors.kafka.patches import FetchesOnDemand, never_create_topics
from bbstream.errors import BbstreamError
from bbstream.events.messages import Headers

# Some of one partition's messages, in order. Each is the client's own object.
PartitionRun = tuple[TopicPartition, list[Any]]


class Getters(NamedTuple):
    """Getters for a client's messages. With `map`, a loop over messages then runs in C."""

    value: Callable[[Any], bytes | None]
    key: Callable[[Any], bytes | None]
    offset: Callable[[Any], int]
    time_ms: Callable[[Any], int]
    headers: Callable[[Any], Headers | None]

    def before(self, end: int, messages: list[Any]) -> list[Any]:
        return messages[: bisect_left(messages, end, key=self.offset)]


class OutOfRange(Exception):
    """The partition in `args[0]` no longer has the next offset to read."""


class Reader(Protocol):
    """A reader reconnects by itself, and never skips to another offset."""

    name: str
    getters: Getters

    def add(self, starts: Offsets) -> None:
        """Read these partitions too."""

    def fetch(self, timeout: float) -> None:
        """Wait for the brokers' newest messages, so that a `read` with no timeout returns them.

        A reader that was opened `on_demand` may fetch at no other time.
        """

    def read(self, timeout: float, limit: int) -> list[PartitionRun]:
        """Return what has arrived, and wait only if nothing has. May raise `OutOfRange`."""

    def passed(self, partition: TopicPartition) -> int:
        """Return an offset before which everything has been read.

        Transaction markers and aborted messages take up offsets, so this reaches the end of a
        partition where the last message's offset doesn't.
        """

    def close(self) -> None: ...


def open_reader(cluster: Cluster, *, on_demand: bool = False) -> Reader:
    if not cluster.uses_confluent:
        return cluster.retry(lambda: PythonReader(cluster, on_demand), "connect")
    from bbstream.connectors.kafka.confluent import ConfluentReader

    return cluster.retry(lambda: ConfluentReader(cluster, on_demand), "connect")


class PythonReader:
    name = "kafka-python"
    getters = Getters(*map(itemgetter, range(5)))

    def __init__(self, cluster: Cluster, on_demand: bool) -> None:
        options = cluster.settings.for_kafka_python(
            KafkaConsumer,
            isolation_level="read_committed",
            auto_offset_reset="none",
            enable_auto_commit=False,
            metrics_enabled=False,
            fetch_max_bytes=16 * 2**20,
            # A fetch that waits on quiet partitions holds up a busy one on the same broker.
            fetch_max_wait_ms=500 if cluster.is_shared and not on_demand else 50,
            retry_backoff_ms=20,
        )
        self._consumer = KafkaConsumer(**options)
        never_create_topics(self._consumer)
        self._consumer._fetcher.PartitionRecords = CommittedRecords  # noqa: SLF001 (pinned)
        self._on_demand = FetchesOnDemand(self._consumer) if on_demand else None

    def add(self, starts: Offsets) -> None:
        offsets = {known: self.passed(known) for known in self._consumer.assignment()} | starts
        self._consumer.assign(list(offsets))
        for partition, offset in offsets.items():
            self._consumer.seek(partition, offset)

    def fetch(self, timeout: float) -> None:
        if self._on_demand:
            self._on_demand.fetch(timeout)

    def read(self, timeout: float, limit: int) -> list[PartitionRun]:
        try:
            return list(self._consumer.poll(timeout * 1000, limit).items())
        except errors.OffsetOutOfRangeError as error:
            raise OutOfRange(*error.args[0]) from None
        except errors.LogTruncationError as error:
            raise OutOfRange(*error.divergent_offsets) from None
        except errors.KafkaError as error:
            raise_if_permanent(error, "let us read")
            if isinstance(error, errors.RetriableError):
                return []
            raise BbstreamError(f"Reading from Kafka failed: {error}") from None

    def passed(self, partition: TopicPartition) -> int:
        return self._consumer.position(partition, timeout_ms=0) or 0

    def close(self) -> None:
        with contextlib.suppress(errors.KafkaError):
            call(self._consumer.close, timeout=1)
