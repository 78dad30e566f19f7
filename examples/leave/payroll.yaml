name: payroll
database: { url: "${DATABASE_URL}" }
kafka: { brokers: "${KAFKA_BROKERS}", group: "payroll-${LEAVE_TOPIC}" }

sources:
  - name: leave
    kafka: { topics: ["${LEAVE_TOPIC}"] }
    event:
      id: header.ce_id
      type: header.ce_type
      time: header.ce_time
      tenant: header.ce_tenant
      correlation: header.ce_correlationid
      causation: header.ce_causationid

# Each snapshot has a rank of its own, so none waits for another or overwrites it.
handlers:
  - name: request
    types: [LeaveRequested]
    values: { tenant: event.tenant, request: $.id, employee: $.employee, days: $.days, request_version: $.version }
    key: [tenant, request]
    newest_by: [request_version]
    upsert: payroll.leave

  - name: decision
    types: [LeaveDecided]
    values: { tenant: event.tenant, request: $.request, status: $.status, decision_version: $.version }
    key: [tenant, request]
    newest_by: [decision_version]
    upsert: payroll.leave

  - name: balance
    types: [LeaveBalanceChanged]
    values: { tenant: event.tenant, employee: $.employee, days: $.days, version: $.version }
    key: [tenant, employee]
    newest_by: [version]
    upsert: payroll.balance

  - name: unpaid-days
    types: [LeaveDecided]
    when: { $.status: approved, $.paid: false }
    values: { tenant: event.tenant, request: $.request, employee: $.employee, days: $.days }
    once_per: [tenant, request]
    sql: |
      INSERT INTO payroll.unpaid AS u VALUES (:tenant, :employee, :days)
      ON CONFLICT (tenant, employee) DO UPDATE SET days = u.days + excluded.days
