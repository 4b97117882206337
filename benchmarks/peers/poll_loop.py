"""A kafka-python poll loop that only counts messages."""

import sys

from kafka import KafkaConsumer, TopicPartition

brokers, topic, left = sys.argv[1], sys.argv[2], int(sys.argv[3])
consumer = KafkaConsumer(
    bootstrap_servers=brokers,
    auto_offset_reset="earliest",
    isolation_level="read_committed",
    max_poll_records=50_000,
)
consumer.assign([TopicPartition(topic, number) for number in consumer.partitions_for_topic(topic)])
while left:
    left -= sum(map(len, consumer.poll(timeout_ms=100).values()))
