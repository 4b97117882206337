"""Files, Kafka and Prometheus behind three small protocols."""
