name: payroll
database:
  url: ${DATABASE_URL}
kafka:
  brokers: ${KAFKA_BROKERS}
sources:
  - name: leave
    kafka: { topics: [leave.events] }
    event: { id: $.EventId, time: $.OccurredAt }
handlers:
  - name: balance
    values: { employee_id: $.EmployeeId, days: $.RemainingDays, as_of: event.time }
    key: [employee_id]
    newest_by: [as_of]
    upsert: leave_balance
