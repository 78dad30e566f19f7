# It reads its own topic, and no Leave event.
name: integration
database: { url: "${DATABASE_URL}" }
kafka: { brokers: "${KAFKA_BROKERS}", group: "integration-${INTEGRATION_TOPIC}" }

sources:
  - name: costs
    kafka: { topics: ["${INTEGRATION_TOPIC}"] }
    event: { id: $.eventId, tenant: $.tenant }

handlers:
  - name: post
    rust: post
