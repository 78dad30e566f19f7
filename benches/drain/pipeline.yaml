name: bench
database:
  url: ${BENCH_DATABASE_URL}
kafka:
  brokers: ${BENCH_BROKERS}
  group: ${BENCH_GROUP}
sources:
  - name: leave
    kafka: { topics: ["${BENCH_TOPIC}"] }
    event: { id: $.event_id, type: $.type, time: $.occurred_at }
handlers:
  - name: balance
    values: { employee_id: $.employee_id, version: $.version, days: $.days, kind: $.kind, note: $.note }
    key: [employee_id]
    newest_by: [version]
    upsert: balance
