# A place to try Counterfoil, with Postgres, Kafka and Prometheus. It is not secured.
#   docker compose up --build --detach
#   echo '{"EventId":1,"EmployeeId":7,"RemainingDays":12.5,"OccurredAt":"2026-01-05T09:00:00Z"}' |
#     docker compose exec -T kafka /opt/kafka/bin/kafka-console-producer.sh --bootstrap-server kafka:9092 --topic leave.events
#   docker compose exec postgres psql -U postgres -c 'TABLE leave_balance'
name: counterfoil
services:
  counterfoil:
    build: .
    command: [run, /etc/counterfoil/pipeline.yaml, --listen, "0.0.0.0:9464"]
    environment:
      DATABASE_URL: postgres://postgres:local@postgres/postgres
      KAFKA_BROKERS: kafka:9092
    volumes: ["./examples/compose/pipeline.yaml:/etc/counterfoil/pipeline.yaml:ro"]
    ports: ["127.0.0.1:9464:9464"]
    read_only: true
    cap_drop: [ALL]
    stop_grace_period: 35s
    restart: unless-stopped
    depends_on:
      postgres: { condition: service_healthy }
      topic: { condition: service_completed_successfully }

  postgres:
    image: postgres:18
    environment: { POSTGRES_PASSWORD: local }
    volumes: ["./examples/compose/tables.sql:/docker-entrypoint-initdb.d/tables.sql:ro"]
    healthcheck:
      # Over TCP, which is closed until the tables have been made.
      test: [CMD, pg_isready, --host, localhost]
      interval: 2s
      retries: 30

  kafka:
    image: &kafka apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0

  topic:
    image: *kafka
    command: >-
      /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:9092
      --create --if-not-exists --topic leave.events --partitions 6
    restart: on-failure
    depends_on: [kafka]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./examples/compose/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./helm/monitoring/alerts.yaml:/etc/prometheus/alerts.yaml:ro
    ports: ["127.0.0.1:9090:9090"]
