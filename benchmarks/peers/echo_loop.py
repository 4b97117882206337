"""A kafka-python loop that copies each poll's messages, with their offsets, in one transaction."""

import sys

from kafka import KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition

brokers, topic, output = sys.argv[1:]
consumer = KafkaConsumer(
    bootstrap_servers=brokers, auto_offset_reset="earliest", isolation_level="read_committed"
)
consumer.assign([TopicPartition(topic, 0)])
# As ours does, it retries at once when the broker is still closing the last transaction.
producer = KafkaProducer(bootstrap_servers=brokers, transactional_id=output, retry_backoff_ms=2)
producer.init_transactions()
while True:
    for partition, messages in consumer.poll(timeout_ms=100).items():
        producer.begin_transaction()
        for message in messages:
            producer.send(output, message.value)
        offsets = {partition: OffsetAndMetadata(messages[-1].offset + 1, "", -1)}
        producer.send_offsets_to_transaction(offsets, output)
        producer.commit_transaction()
