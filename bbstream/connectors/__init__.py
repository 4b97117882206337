"""Files and Kafka behind three small protocols."""
