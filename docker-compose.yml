# `docker compose up --build` flips a 70% coin into a topic and prints the posterior reports.
# The status page is at http://127.0.0.1:9464/. Edit deploy/compose/coin.bbs while it runs, or add a
# spec beside it.

x-kafka-tool: &kafka-tool
  image: apache/kafka:4.4.0
  init: true
  working_dir: /opt/kafka/bin
  entrypoint: [bash, -c]

services:
  kafka:
    image: apache/kafka:4.4.0
    attach: false
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://localhost:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      test: /opt/kafka/bin/kafka-broker-api-versions.sh --bootstrap-server kafka:19092 > /dev/null
      interval: 5s
      timeout: 20s
      retries: 24

  # bbstream never creates its input topic.
  topic:
    <<: *kafka-tool
    depends_on:
      kafka: { condition: service_healthy }
    command:
      - ./kafka-topics.sh --bootstrap-server kafka:19092 --create --if-not-exists --topic flips

  feed:
    <<: *kafka-tool
    depends_on:
      topic: { condition: service_completed_successfully }
    command:
      - >-
        while sleep 0.2; do echo $$((RANDOM % 10 < 7)); done
        | ./kafka-console-producer.sh --bootstrap-server kafka:19092 --topic flips

  bbstream:
    build: .
    depends_on:
      topic: { condition: service_completed_successfully }
    environment:
      BBSTREAM_BROKERS: kafka:19092
    # The folder rather than the file, so that an editor's rename is seen.
    volumes: ["./deploy/compose:/specs:ro"]
    command: serve /specs --http 0.0.0.0:9464 --http-open
    ports: ["127.0.0.1:9464:9464"]
    healthcheck:
      test: python -c "import urllib.request as r; r.urlopen('http://localhost:9464/readyz')"
      interval: 5s
      retries: 12

  reports:
    <<: *kafka-tool
    depends_on:
      bbstream: { condition: service_healthy }
    command:
      - >-
        ./kafka-console-consumer.sh --bootstrap-server kafka:19092 --topic flips.posteriors
        --from-beginning --isolation-level read_committed
