"""The messages that a run would write, for a host that delivers them itself."""

from collections.abc import Callable, Iterator

from bbstream.connectors.protocols import Messages
from bbstream.runtime.endpoints import Endpoints
from bbstream.runtime.outputs import Outputs
from bbstream.spec.model import Address

REPORTS, ALERTS, REJECTS = "reports", "alerts", "rejects"


def addresses(endpoints: Endpoints) -> dict[str, Address]:
    """By kind of message."""
    named = {REPORTS: endpoints.reports, ALERTS: endpoints.alerts, REJECTS: endpoints.rejects}
    return {kind: address for kind, address in named.items() if address}


def captured(
    endpoints: Endpoints, send: Callable[[Outputs], None]
) -> Iterator[tuple[str, Messages]]:
    """What `send` writes, each with its kind."""
    sinks = {kind: _Kept() for kind in (REPORTS, ALERTS, REJECTS)}

    def side_sink(address: Address) -> _Kept:
        return sinks[ALERTS if address is endpoints.alerts else REJECTS]

    send(Outputs(endpoints, sinks[REPORTS], side_sink))
    return ((kind, messages) for kind, sink in sinks.items() for messages in sink.messages)


class _Kept:
    """A `Sink` that only keeps what it is given."""

    def __init__(self) -> None:
        self.messages: list[Messages] = []

    def write(self, messages: Messages) -> None:
        self.messages.append(messages)

    def sync(self) -> None:
        pass

    def close(self) -> None:
        pass
