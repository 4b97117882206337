"""Sending with kafka-python, whose producer can hide a failed send, and is spoilt by one."""

import contextlib
from collections.abc import Iterable
from typing import Any, NamedTuple

from kafka import KafkaProducer, errors

from bbstream.connectors.kafka.cluster import MAX_MESSAGE_BYTES, Cluster
from bbstream.connectors.protocols import Messages
from bbstream.events.objects import to_json_lines

# A key, and a value or None for a tombstone.
Pair = tuple[bytes, bytes | None]


class ProduceBatch(NamedTuple):
    """Messages for one topic."""

    topic: str
    pairs: list[Pair]
    partition: int | None = None  # by default, each key's own


def as_batch(topic: str, messages: Messages) -> ProduceBatch:
    keys = map(str.encode, messages.keys().to_list())
    values = to_json_lines(messages.frame).split(b"\n")[:-1]
    return ProduceBatch(topic, list(zip(keys, values, strict=True)))


class Producer(KafkaProducer):  # type: ignore[misc]
    """After any failure, `discard` it: what it was doing would leak into its next send."""

    def __init__(self, cluster: Cluster, transactional_id: str | None = None) -> None:
        super().__init__(
            **cluster.settings.for_kafka_python(),
            transactional_id=transactional_id,
            allow_auto_create_topics=False,
            metrics_enabled=False,
            max_request_size=MAX_MESSAGE_BYTES,
            max_block_ms=10_000,
            batch_size=256 * 2**10,
            # Every delivery ends in a flush, which doesn't linger.
            linger_ms=100,
            # Slept whenever a transaction starts before the broker has closed the last one.
            retry_backoff_ms=2 if transactional_id else 100,
        )

    def deliver(self, batches: Iterable[ProduceBatch]) -> list[Any]:
        """Return each message's metadata, or raise. A commit alone would miss a failed send."""
        futures = [
            self.send(topic, value, key, partition=partition)
            for topic, pairs, partition in batches
            for key, value in pairs
        ]
        self.flush()
        return [future.get() for future in futures]

    def discard(self) -> None:
        self.close(timeout=0)

    def flush(self, timeout: float | None = None) -> None:
        # Closing flushes first, and would leave the sender running if that timed out.
        with contextlib.suppress(errors.KafkaTimeoutError):
            super().flush(timeout)
