"""Opens the source behind an input's address. `SOURCES` has a row for each kind.

A connector is imported only when it is opened, so that a run on files doesn't wait for Kafka's
modules, nor `--help` for either.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from bbstream.spec.addresses import Address

if TYPE_CHECKING:
    from bbstream.connectors.protocols import Position, Source
    from bbstream.events.reader import EventReader
    from bbstream.runtime.io.connections import Connections


class SourceKind(NamedTuple):
    open: Callable[["Connections", Address, "EventReader", "Position | None"], "Source"]
    # A stream has no end, gives each record a time, and can start at a given time with --since.
    is_stream: bool = False


def is_stream(address: Address) -> bool:
    return SOURCES[address.kind].is_stream


def _files(
    connections: "Connections", address: Address, reader: "EventReader", position: "Position | None"
) -> "Source":
    from bbstream.connectors.inputs import open_inputs

    return open_inputs(
        address.names,
        reader,
        follow=connections.options.follow,
        position=position,
        will_resume=connections.keeps_state,
        is_shared=connections.options.is_shared,
    )


def _topics(
    connections: "Connections", address: Address, reader: "EventReader", position: "Position | None"
) -> "Source":
    from bbstream.connectors.kafka import TopicSource
    from bbstream.events.messages import MessageDecoder

    cluster, options = connections.cluster, connections.options
    registry = cluster.settings.registry.open(options.kafka.schema_registry)
    return TopicSource(
        cluster,
        address.names,
        MessageDecoder(reader, registry, needs_stamps=connections.needs_stamps, saved=position),
        position=position,
        since=options.since,
        until_end=options.until_end,
        skips_lost=options.skips_lost,
    )


def _counters(
    connections: "Connections", address: Address, reader: "EventReader", position: "Position | None"
) -> "Source":
    from bbstream.connectors.prometheus import CounterSource, EventDecoder

    options = connections.options
    return CounterSource(
        address,
        EventDecoder(reader, address.names[1:]),
        position=position,
        since=options.since,
        until_end=options.until_end,
        until=options.until,
    )


SOURCES = {
    "file": SourceKind(_files),
    "kafka": SourceKind(_topics, is_stream=True),
    "prometheus": SourceKind(_counters, is_stream=True),
}
