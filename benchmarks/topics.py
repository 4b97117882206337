"""Filling topics, with the quickest client."""

import polars as pl
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from benchmarks.data import json_lines


def create(brokers: str, topic: str, partitions: int = 4) -> str:
    admin = AdminClient({"bootstrap.servers": brokers})
    admin.create_topics([NewTopic(topic, partitions)])[topic].result()
    return topic


def fill(brokers: str, topic: str, events: pl.DataFrame) -> None:
    """Keyed by service, which spares Quix Streams a repartition."""
    producer = Producer({"bootstrap.servers": brokers, "linger.ms": 50, "enable.idempotence": True})
    for part in events.iter_slices(50_000):
        for key, value in zip(part["service"].to_list(), json_lines(part).to_list(), strict=True):
            producer.produce(topic, value, key)
        producer.flush()
