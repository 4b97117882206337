"""Opens a run's source, store and topics, which share one connection to Kafka.

`SOURCES` has a row for each kind of input. Kafka's and Prometheus's modules are imported on first
use, so that runs on files start fast.
"""

import logging
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

from bbstream.connectors.files.store import FolderStore
from bbstream.connectors.inputs import open_inputs
from bbstream.connectors.protocols import Position, Sink, Source, Store
from bbstream.events.reader import EventReader
from bbstream.runtime.io.endpoints import Endpoints
from bbstream.runtime.options import Options
from bbstream.spec.addresses import Address

if TYPE_CHECKING:
    from bbstream.connectors.kafka import Cluster, TopicStore

logger = logging.getLogger(__name__)


class Connections:
    def __init__(
        self,
        options: Options,
        stopping: Callable[[], bool] = lambda: False,
        *,
        needs_stamps: bool = False,
    ) -> None:
        self._needs_stamps = needs_stamps or options.alerts_since is not None
        self.options = options
        self._stopping = stopping
        self._topic_store: TopicStore | None = None

    @cached_property
    def cluster(self) -> "Cluster":
        return self.options.kafka.connect(self._stopping)

    def source(self, address: Address, reader: EventReader, position: Position | None) -> Source:
        return self.SOURCES[address.kind](self, address, reader, position)

    def store(self, name: str, endpoints: Endpoints) -> Store | None:
        """Where the pipeline keeps its state, if it keeps any."""
        if endpoints.keeps_state_on_kafka:
            from bbstream.connectors.kafka import TopicStore

            # The reports' topic comes first, because it is part of the pipeline's identity.
            topics = (topic for address in endpoints.outputs.values() for topic in address.topics)
            self._topic_store = TopicStore(self.cluster, name, *topics)
            return self._topic_store
        return FolderStore(self.options.state) if self.options.state else None

    def warn_if_compacted(self, windows: Address) -> None:
        for topic in windows.topics:
            if "compact" in (self.cluster.config(topic, "cleanup.policy") or ""):
                logger.warning("%s is compacted, so it keeps only each key's last window.", topic)

    def topic_sink(self, topic: str) -> Sink:
        """The sink joins each commit's transaction if state is on Kafka, or sends at least once."""
        from bbstream.connectors.kafka import TopicSink

        return (
            self._topic_store.sink(topic) if self._topic_store else TopicSink(self.cluster, topic)
        )

    def _files(self, address: Address, reader: EventReader, position: Position | None) -> Source:
        return open_inputs(
            address.names,
            reader,
            follow=self.options.follow,
            position=position,
            will_resume=bool(self.options.state or self._topic_store),
            is_shared=self.options.is_shared,
        )

    def _topics(self, address: Address, reader: EventReader, position: Position | None) -> Source:
        from bbstream.connectors.kafka import TopicSource
        from bbstream.events.messages import MessageDecoder

        cluster, options = self.cluster, self.options
        registry = cluster.settings.registry.open(options.kafka.schema_registry)
        return TopicSource(
            cluster,
            address.names,
            MessageDecoder(reader, registry, needs_stamps=self._needs_stamps, saved=position),
            position=position,
            since=options.since,
            until_end=options.until_end,
            skips_lost=options.skips_lost,
        )

    def _counters(self, address: Address, reader: EventReader, position: Position | None) -> Source:
        from bbstream.connectors.prometheus import CounterSource, EventDecoder

        return CounterSource(
            address,
            EventDecoder(reader, address.names[1:]),
            position=position,
            since=self.options.since,
            until_end=self.options.until_end,
            until=self.options.until,
        )

    SOURCES: ClassVar = {"file": _files, "kafka": _topics, "prometheus": _counters}
