"""Which broker leads each partition or coordinates a transaction, and the connections to them."""

import time
from collections.abc import Mapping
from typing import Any

from kafka import errors
from kafka.protocol.metadata import (
    CoordinatorType,
    FindCoordinatorRequest,
    MetadataRequest,
    MetadataResponse,
)

from bbstream.connectors.kafka.cluster import Cluster
from bbstream.connectors.kafka.connection import Connection
from bbstream.connectors.kafka.faults import raise_for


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
            wanted = [MetadataRequest.MetadataRequestTopic(name=topic)]
            request = MetadataRequest(topics=wanted, allow_auto_topic_creation=False)
            found = self._cluster.ask(request)
            raise_for(found.topics[0].error_code, topic)
            self._brokers |= {broker.node_id: broker for broker in found.brokers}
            leaders = {each.partition_index: each.leader_id for each in found.topics[0].partitions}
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
