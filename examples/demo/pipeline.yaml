name: payroll
database:
  url: ${DEMO_DATABASE_URL}
kafka:
  brokers: ${DEMO_BROKERS}
  group: ${DEMO_TOPIC}
batch: { max_events: 500 }  # small, so that there is a midway to be killed at

sources:
  - name: leave
    kafka: { topics: ["${DEMO_TOPIC}"] }
    event: { id: $.EventId, type: $.EventType }

handlers:
  - name: balance  # whole state: the newest version wins, in any order
    types: [BalanceChanged]
    values: { employee_id: $.EmployeeId, days: $.Days, version: $.Version }
    key: [employee_id]
    newest_by: [version]
    upsert: balance

  - name: unpaid  # increments: each counts once, however often it arrives
    types: [UnpaidLeaveTaken]
    values: { employee_id: $.EmployeeId, days: $.Days }
    sql: |
      INSERT INTO unpaid AS u (employee_id, days) VALUES (:employee_id, :days)
      ON CONFLICT (employee_id) DO UPDATE SET days = u.days + excluded.days
