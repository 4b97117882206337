"""Which broker leads each partition or coordinates a transaction, and the connections to them.

The connections block, since the producer waits for each answer anyway. kafka-python connects, logs
in and encodes the requests. Its event loop is then left behind, because the loop's wake-ups and
system calls cost several times as much as a small request.
"""

import contextlib
import math
import socket
import time
from collections.abc import Iterator, Mapping
from typing import Any

from kafka import errors
from kafka.net.compat import KafkaNetClient
from kafka.net.manager import KafkaConnectionManager
from kafka.protocol.metadata import (
    CoordinatorType,
    FindCoordinatorRequest,
    MetadataRequest,
    MetadataResponse,
)

from bbstream.connectors.kafka.cluster import Cluster
from bbstream.connectors.kafka.faults import raise_for
from bbstream.connectors.kafka.settings import Settings

_SHARE_OF_LOGIN = 0.8  # reconnect after this share of a SASL session's lifetime, before it expires
_RECEIVE_BYTES = 2**14


class Connection:
    """A socket to one broker. Close it after any error, or it may give an old request's answer."""

    def __init__(self, settings: Settings, broker: Any) -> None:
        """`broker` is an entry of a metadata response, with `node_id`, `host` and `port`."""
        options = settings.for_kafka_python(KafkaConnectionManager)
        client = KafkaNetClient(**options | {"bootstrap_servers": []})
        with contextlib.closing(client), _as_kafka_errors():
            manager = client._manager  # noqa: SLF001 (pinned)
            manager.cluster.broker_metadata = lambda _: broker
            opened = manager.get_connection(broker.node_id, refresh_metadata_on_err=False)
            manager.run(opened)
            if not opened.connected:
                raise errors.KafkaConnectionError(f"{broker.host} hung up")
            self._socket, opened.transport._sock = opened.transport._sock, None  # noqa: SLF001
        self._parser, self._versions = opened.parser, opened.broker_version_data
        self._socket.settimeout(settings.seconds("request.timeout.ms"))
        login_seconds = opened._reauth.session_lifetime_ms / 1000 or math.inf  # noqa: SLF001
        self._expires_at = time.monotonic() + _SHARE_OF_LOGIN * login_seconds
        self._idle_seconds = settings.seconds("connections.max.idle.ms")
        self._used_at = time.monotonic()
        self._throttled = 0.0  # seconds to wait before the next request, if we exceeded a quota

    @property
    def is_stale(self) -> bool:
        """Whether the broker, or a firewall on the way, may have dropped the connection."""
        return time.monotonic() > min(self._expires_at, self._used_at + self._idle_seconds)

    def send(self, request: Any) -> None:
        """Call `receive` before sending another request."""
        if self._throttled:
            time.sleep(max(0, self._used_at + self._throttled - time.monotonic()))
        request.API_VERSION = self._versions.api_version(request)
        self._parser.send_request(request)
        with _as_kafka_errors():
            self._socket.sendall(self._parser.send_bytes())

    def receive(self) -> Any:
        with _as_kafka_errors():
            while data := self._socket.recv(_RECEIVE_BYTES):
                for _, answer in self._parser.receive_bytes(data):
                    self._used_at = time.monotonic()
                    self._throttled = answer.throttle_time_ms / 1000
                    return answer
        raise errors.KafkaConnectionError("the broker hung up")

    def interrupt(self) -> None:
        """Make a `send` or `receive` fail at once. Any thread may call this."""
        with contextlib.suppress(OSError):
            # Bypass `SSLSocket.shutdown`, which turns TLS off while another thread may be sending.
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()


@contextlib.contextmanager
def _as_kafka_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise errors.KafkaConnectionError(error) from None


class Routes:
    """One producer's connections to brokers, by broker id. After an error, call `reset`."""

    def __init__(self, cluster: Cluster, transactional_id: str | None) -> None:
        self._cluster = cluster
        self._transactional_id = transactional_id
        self._connections: dict[int, Connection] = {}
        self._brokers: dict[int, Any] = {}
        self._is_interrupted = False
        self._coordinator: int | None = None
        # For each topic, when its metadata was fetched, and each partition's leader.
        self._leaders: dict[str, tuple[float, dict[int, int]]] = {}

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
