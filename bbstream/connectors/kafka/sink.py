"""A sink that writes to a topic outside any transaction."""

from functools import partial

from bbstream.connectors.kafka.cluster import Cluster
from bbstream.connectors.kafka.producer import ProduceBatch, Producer, as_batch, open_producer
from bbstream.connectors.protocols import Messages, Sink

# Batches are small enough to finish sending in the few seconds allowed at shutdown.
_MESSAGES_AT_ONCE = 2000


class TopicSink(Sink):
    """Delivers at least once: `write` returns only when the broker has every message."""

    def __init__(self, cluster: Cluster, topic: str) -> None:
        self._cluster = cluster
        self._topic = topic
        self._producer: Producer | None = None
        self._is_sending = False
        cluster.ensure_topic(topic)
        self.max_bytes = cluster.max_message_bytes(topic)

    def write(self, messages: Messages) -> None:
        pairs = as_batch(self._topic, messages).pairs
        for start in range(0, len(pairs), _MESSAGES_AT_ONCE):
            batch = ProduceBatch(self._topic, pairs[start : start + _MESSAGES_AT_ONCE])
            self._cluster.retry(partial(self._deliver, batch), f"write to {self._topic}")

    def close(self) -> None:
        if self._producer:
            self._producer.discard()
            self._producer = None

    def _deliver(self, batch: ProduceBatch) -> None:
        if self._is_sending:  # the last try failed or was given up
            self.close()
        self._is_sending = True
        self._producer = self._producer or open_producer(self._cluster, [self._topic])
        self._producer.deliver([batch])
        self._is_sending = False
