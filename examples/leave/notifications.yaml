name: notifications
database: { url: "${DATABASE_URL}" }
kafka: { brokers: "${KAFKA_BROKERS}", group: "notifications-${LEAVE_TOPIC}" }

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

handlers:
  - name: notify
    types: [LeaveDecided]
    max_age: ${NOTIFY_MAX_AGE:-24h}
    values: { tenant: event.tenant, employee: $.employee, request: $.request, status: $.status }
    once_per: [tenant, request, status]
    emit: { to: mailer, type: LeaveNotice }

destinations:
  - name: mailer
    http: { url: "${MAILER_URL}" }
