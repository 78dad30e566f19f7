# TLS, rotated credentials, a migration with a role of its own, webhooks, a network policy and monitoring.
replicas: 3
secretMounts: { database: payroll-database, kafka: payroll-kafka, stripe: payroll-stripe }
migration:
  enabled: true
  secretMounts: { database: payroll-database-owner }
pipelines:
  payroll: |
    name: payroll
    database:
      url: { file: /etc/counterfoil/secrets/database/url }
    kafka:
      brokers: kafka.kafka:9093
      properties:
        security.protocol: sasl_ssl
        ssl.ca.location: /etc/counterfoil/secrets/kafka/ca.crt
        sasl.mechanism: SCRAM-SHA-512
        sasl.username: payroll
        sasl.password: { file: /etc/counterfoil/secrets/kafka/password }
    sources:
      - name: leave
        kafka: { topics: [leave.events] }
        event: { id: $.EventId, time: $.OccurredAt }
      - name: stripe
        webhook: { path: /hooks/stripe, verify: stripe, secrets: [{ file: /etc/counterfoil/secrets/stripe/secret }] }
        event: { id: $.id, type: $.type }
    handlers:
      - name: balance
        sources: [leave]
        values: { employee_id: $.EmployeeId, days: $.RemainingDays, as_of: event.time }
        key: [employee_id]
        newest_by: [as_of]
        upsert: leave_balance
      - name: payouts
        sources: [stripe]
        types: [payout.paid]
        values: { id: $.data.object.id, amount: $.data.object.amount }
        key: [id]
        upsert: payout
ingress: { enabled: true, className: public, host: hooks.example.com, tlsSecret: hooks-tls }
networkPolicy:
  enabled: true
  metricsFrom:
    - namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: monitoring } }
  webhooksFrom:
    - namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: ingress } }
  egress:
    - ports: [{ port: 5432 }, { port: 9093 }, { port: 4318 }]
serviceMonitor: { enabled: true }
prometheusRule:
  enabled: true
  runbookUrl: https://wiki.example.com/counterfoil/runbook
  alerts:
    CounterfoilLagging: { threshold: 60, for: 5m, labels: { severity: critical } }
    CounterfoilConflicts: { enabled: false }
dashboard: { enabled: true }
tracing: { endpoint: "http://collector.monitoring:4318" }
