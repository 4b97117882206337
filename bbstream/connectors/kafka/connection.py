"""A blocking connection to one broker, for a caller that waits for each answer anyway.

kafka-python connects and logs in, and encodes the requests. Its event loop is then left behind,
because the loop's wake-ups and system calls cost several times as much as a small request.
"""

import contextlib
import math
import selectors
import socket
import time
from collections.abc import Collection, Iterator
from typing import Any

from kafka import errors
from kafka.net.compat import KafkaNetClient
from kafka.net.manager import KafkaConnectionManager

from bbstream.connectors.kafka.patches import QuickSelector
from bbstream.connectors.kafka.settings import Settings

_SHARE_OF_LOGIN = 0.8  # a connection is replaced after this much of the time that a login lasts
_RECEIVE_BYTES = 2**17


class Connection:
    """After any error it must be closed, or the next answer could be that of an older request."""

    def __init__(self, settings: Settings, broker: Any) -> None:
        """`broker` is as in a metadata response."""
        options = settings.for_kafka_python(KafkaConnectionManager, receive_message_max_bytes=2**30)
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
        self._patience = settings.seconds("request.timeout.ms")
        login_seconds = opened._reauth.session_lifetime_ms / 1000 or math.inf  # noqa: SLF001
        self._expires_at = time.monotonic() + _SHARE_OF_LOGIN * login_seconds
        self._idle_seconds = settings.seconds("connections.max.idle.ms")
        self._used_at = time.monotonic()
        self._throttled = 0.0  # the seconds for which a quota makes the broker ignore us
        self.answer_by = math.inf

    @property
    def is_stale(self) -> bool:
        """Whether the broker, or a firewall on the way, may have dropped it."""
        return time.monotonic() > min(self._expires_at, self._used_at + self._idle_seconds)

    def fileno(self) -> int:
        return int(self._socket.fileno())

    def send(self, request: Any) -> None:
        """It takes one request at a time."""
        request.API_VERSION = self._versions.api_version(request)
        self._parser.send_request(request)
        patience = self._patience + self._throttled + getattr(request, "max_wait_ms", 0) / 1000
        self.answer_by = time.monotonic() + patience
        with _as_kafka_errors():
            if patience != self._socket.gettimeout():
                self._socket.settimeout(patience)
            self._socket.sendall(self._parser.send_bytes())

    def receive(self) -> Any:
        while (answer := self.receive_part()) is None:
            pass
        return answer

    def receive_part(self) -> Any:
        """Wait for some bytes, and return the answer if they complete it."""
        with _as_kafka_errors():
            data = self._socket.recv(_RECEIVE_BYTES)
        if not data:
            raise errors.KafkaConnectionError("the broker hung up")
        self._used_at = time.monotonic()
        self.answer_by = self._used_at + self._patience
        for _, answer in self._parser.receive_bytes(data):
            self._throttled = answer.throttle_time_ms / 1000
            return answer
        return None

    def interrupt(self) -> None:
        """Make a `send` or `receive` fail at once. Any thread may call this."""
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # TLS's own would drop its keys

    def close(self) -> None:
        self._socket.close()


def with_news(connections: Collection[Connection], seconds: float) -> list[Connection]:
    """Wait that long at most, and return the connections whose `receive_part` won't block."""
    if not connections:
        time.sleep(seconds)
        return []
    with QuickSelector() as selector:
        for connection in connections:
            selector.register(connection, selectors.EVENT_READ, connection)
        now, ready = time.monotonic(), [key.data for key, _ in selector.select(seconds)]
    overdue = [each for each in connections if each not in ready and each.answer_by < now]
    for connection in overdue:
        connection.interrupt()
    return ready + overdue


@contextlib.contextmanager
def _as_kafka_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise errors.KafkaConnectionError(error) from None
