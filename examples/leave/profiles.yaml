name: profiles
database: { url: "${DATABASE_URL}" }
kafka: { brokers: "${KAFKA_BROKERS}", group: "profiles-${PROFILE_TOPIC}" }

sources:
  - name: employees
    kafka: { topics: ["${PROFILE_TOPIC}"] }
    event: { id: $.eventId, tenant: $.tenant }

handlers:
  - name: profile
    values: { tenant: event.tenant, id: $.employee, team: $.team, updated_at: $.updatedAt }
    key: [tenant, id]
    newest_by: [updated_at]
    upsert: profiles.employee
