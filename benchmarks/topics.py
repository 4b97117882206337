"""Filling topics and reading them back, with the quickest client."""

from collections.abc import Iterator

import polars as pl
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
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


def reader(brokers: str, topic: str, **settings: object) -> Consumer:
    """A read-committed consumer of a topic with one partition."""
    consumer = Consumer({"bootstrap.servers": brokers, "group.id": "bench", **settings})
    consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
    return consumer


def values(brokers: str, topic: str) -> Iterator[bytes]:
    consumer = reader(brokers, topic, **{"enable.partition.eof": True})
    while True:
        for message in consumer.consume(10_000, 0.2):
            if message.error():
                consumer.close()
                return
            yield message.value()
