"""Which broker leads each partition or coordinates a transaction, and the connections to them."""

import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from kafka import TopicPartition, errors
from kafka.protocol.metadata import (
    CoordinatorType,
    FindCoordinatorRequest,
    MetadataRequest,
    MetadataResponse,
)

from bbstream.connectors.kafka.cluster import Cluster
from bbstream.connectors.kafka.connection import Connection
from bbstream.connectors.kafka.faults import raise_for
from bbstream.connectors.kafka.settings import Settings


class Leader(NamedTuple):
    broker: int  # -1 during an election
    epoch: int


class Metadata(NamedTuple):
    brokers: dict[int, Any]
    leaders: dict[TopicPartition, Leader]


def find_leaders(cluster: Cluster, topics: Iterable[str]) -> Metadata:
    """This asks the cluster, so it may block."""
    wanted = [MetadataRequest.MetadataRequestTopic(name=topic) for topic in topics]
    found = cluster.ask(MetadataRequest(topics=wanted, allow_auto_topic_creation=False))
    leaders = {}
    for topic in found.topics:
        raise_for(topic.error_code, topic.name)
        for each in topic.partitions:
            partition = TopicPartition(topic.name, each.partition_index)
            leaders[partition] = Leader(each.leader_id, each.leader_epoch)
    return Metadata({broker.node_id: broker for broker in found.brokers}, leaders)


def pauses(settings: Settings, first_ms: int) -> Iterator[float]:
    """The seconds to wait after each failure in a row."""
    seconds = int(settings.tuning.get("retry.backoff.ms", first_ms)) / 1000
    longest = max(seconds, settings.seconds("reconnect.backoff.max.ms"))
    while True:
        yield seconds
        seconds = min(2 * seconds + 0.001, longest)


class Routes:
    """One producer's. Brokers are named by their ids. After an error, call `reset`."""

    def __init__(self, cluster: Cluster, transactional_id: str | None) -> None:
        self._cluster = cluster
        self._transactional_id = transactional_id
        self._connections: dict[int, Connection] = {}
        self._brokers: dict[int, Any] = {}
        self._is_interrupted = False
        self._coordinator: int | None = None
        self._leaders: dict[str, tuple[float, dict[int, int]]] = {}  # with when they were asked for

    def coordinator(self) -> int:
        if self._coordinator is None:
            request = FindCoordinatorRequest(
                key=self._transactional_id, key_type=CoordinatorType.TRANSACTION, max_version=3
            )
            found = self._cluster.ask(request)
            raise_for(found.error_code, found.error_message)
            self._brokers[found.node_id] = MetadataResponse.MetadataResponseBroker(
                found.node_id, found.host, found.port, None
            )
            self._coordinator = int(found.node_id)
        return self._coordinator

    def leaders(self, topic: str) -> Mapping[int, int]:
        """The leader of each of the topic's partitions, which is -1 during an election."""
        oldest = time.monotonic() - self._cluster.settings.seconds("metadata.max.age.ms")
        if topic not in self._leaders or self._leaders[topic][0] < oldest:
            brokers, found = find_leaders(self._cluster, [topic])
            self._brokers |= brokers
            leaders = {each.partition: leader.broker for each, leader in found.items()}
            self._leaders[topic] = time.monotonic(), leaders
        return self._leaders[topic][1]

    def ask(self, requests: Mapping[int, Any]) -> list[Any]:
        """Send each broker its request, so that they work at once, and return the answers."""
        connections = list(map(self._connection, requests))
        if self._is_interrupted:
            raise errors.KafkaConnectionError("the producer was given up")
        for connection, request in zip(connections, requests.values(), strict=True):
            connection.send(request)
        return [connection.receive() for connection in connections]

    def interrupt(self) -> None:
        """Make a waiting `ask` fail at once, and every later one. Any thread may call this."""
        self._is_interrupted = True
        for connection in list(self._connections.values()):
            connection.interrupt()

    def reset(self) -> None:
        """Close the connections, and look everything up again."""
        while self._connections:
            self._connections.popitem()[1].close()
        self._coordinator, self._leaders = None, {}

    def _connection(self, broker: int) -> Connection:
        if broker in self._connections and self._connections[broker].is_stale:
            self._connections.pop(broker).close()
        if broker not in self._connections:
            if broker not in self._brokers:
                raise errors.LeaderNotAvailableError
            self._connections[broker] = Connection(self._cluster.settings, self._brokers[broker])
        return self._connections[broker]
