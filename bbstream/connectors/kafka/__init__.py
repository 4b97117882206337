"""Kafka as a source, a sink and a store."""

from bbstream.connectors.kafka.cluster import Cluster
from bbstream.connectors.kafka.recording import Recorder
from bbstream.connectors.kafka.sink import TopicSink
from bbstream.connectors.kafka.source import TopicSource
from bbstream.connectors.kafka.store import TopicStore

__all__ = ["Cluster", "Recorder", "TopicSink", "TopicSource", "TopicStore"]
