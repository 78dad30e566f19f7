# A relay alone: it sends what the leave service's own transactions emit.
name: leave
database: { url: "${DATABASE_URL}" }
kafka: { brokers: "${KAFKA_BROKERS}" }

destinations:
  - name: leave-events
    kafka: { topic: "${LEAVE_TOPIC}" }
