# The least that runs a pipeline.
database: { existingSecret: payroll-database }
pipelines:
  payroll: |
    name: payroll
    database: { url: "${DATABASE_URL}" }
    kafka: { brokers: "kafka:9092" }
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
