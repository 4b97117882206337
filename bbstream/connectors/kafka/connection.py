"""A blocking connection to one broker, for a caller that waits for each answer anyway.

kafka-python connects and logs in, and encodes the requests. Its event loop is then left behind,
because the loop's wake-ups and system calls cost several times as much as a small request.
"""

import contextlib
import math
import socket
import time
from collections.abc import Iterator
from typing import Any

from kafka import errors
from kafka.net.compat import KafkaNetClient
from kafka.net.manager import KafkaConnectionManager

from bbstream.connectors.kafka.settings import Settings

_SHARE_OF_LOGIN = 0.8  # a connection is replaced after this much of the time that a login lasts
_RECEIVE_BYTES = 2**14


class Connection:
    """After any error it must be closed, or the next answer could be that of an older request."""

    def __init__(self, settings: Settings, broker: Any) -> None:
        """`broker` is as in a metadata response."""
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
        self._throttled = 0.0  # the seconds for which a quota makes the broker ignore us

    @property
    def is_stale(self) -> bool:
        """Whether the broker, or a firewall on the way, may have dropped it."""
        return time.monotonic() > min(self._expires_at, self._used_at + self._idle_seconds)

    def send(self, request: Any) -> None:
        """It takes one request at a time."""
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
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # TLS's own would drop its keys

    def close(self) -> None:
        self._socket.close()


@contextlib.contextmanager
def _as_kafka_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise errors.KafkaConnectionError(error) from None
