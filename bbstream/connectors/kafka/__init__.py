"""Kafka as a source, a sink and a store."""

from bbstream.connectors.kafka.cluster import Cluster
from bbstream.connectors.kafka.sink import TopicSink
from bbstream.connectors.kafka.source import open_topics
from bbstream.connectors.kafka.state_topic import read_state
from bbstream.connectors.kafka.store import TopicStore

__all__ = ["Cluster", "TopicSink", "TopicStore", "open_topics", "read_state"]
