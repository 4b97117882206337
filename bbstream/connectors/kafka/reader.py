"""Reads raw, committed messages from given offsets, with either client."""

from bisect import bisect_left
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from kafka import TopicPartition

from bbstream.connectors.kafka.cluster import Cluster, Offsets
from bbstream.events.messages import Headers

# Some of one partition's messages, in order. Each is the client's own object.
PartitionRun = tuple[TopicPartition, list[Any]]


class Getters(NamedTuple):
    """Getters for a client's messages. Mapped over a run, they keep the loop in C."""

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

        A reader that was opened `on_demand` may fetch at no other time. May raise `OutOfRange`.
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
        from bbstream.connectors.kafka.python_reader import PythonReader

        cluster.connect()
        return PythonReader(cluster, on_demand)
    from bbstream.connectors.kafka.confluent import ConfluentReader

    return cluster.retry(lambda: ConfluentReader(cluster, on_demand), "connect")
