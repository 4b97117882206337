"""Sends messages to Kafka, with either client."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

import polars as pl

from bbstream.connectors.kafka.cluster import Cluster
from bbstream.connectors.protocols import Messages

# A key, and a value or None for a tombstone.
Pair = tuple[bytes, bytes | None]


class ProduceBatch(NamedTuple):
    topic: str
    pairs: list[Pair]
    partition: int | None = None  # by default, the hash of each key picks its partition


def as_batch(topic: str, messages: Messages) -> ProduceBatch:
    keys = map(str.encode, messages.keys().to_list())
    # `write_ndjson` would give the same JSON, but takes three times as long to start.
    values = messages.frame.to_struct().struct.json_encode().cast(pl.Binary).to_list()
    return ProduceBatch(topic, list(zip(keys, values, strict=True)))


class Producer(Protocol):
    """Each call may block, and raises kafka-python's errors. Both clients partition keys alike.

    After any failure, `discard` the producer, or its unfinished messages would join the next send.
    """

    def init_transactions(self) -> None:
        """Fence every older producer that has this transactional id."""

    def deliver(self, batches: Iterable[ProduceBatch]) -> object:
        """Send outside any transaction, and return once the broker has every message."""

    def transact(self, batches: Iterable[ProduceBatch]) -> None:
        """Commit the messages as one transaction. After an error, it may still have committed.

        A failed transaction is aborted if that is safe, or it would block readers until it expired.
        """

    def discard(self) -> None:
        """Drop the producer and whatever it has not sent. This never blocks."""


def open_producer(
    cluster: Cluster, topics: Sequence[str], transactional_id: str | None = None
) -> Producer:
    """Make a producer whose batches fit the topics' size limits. Asking for those may block."""
    limits = map(cluster.max_message_bytes, cluster.topics(topics))
    batch_bytes = min([cluster.settings.number("batch.size"), *limits])
    if not cluster.uses_confluent:
        from bbstream.connectors.kafka.python_producer import PythonProducer

        return PythonProducer(cluster, transactional_id, batch_bytes)
    from bbstream.connectors.kafka.confluent import ConfluentProducer

    return ConfluentProducer(cluster, transactional_id, batch_bytes)
