# Logins by workload identity, a database proxy, a job and an autoscaler.
workloadIdentity: { gcpServiceAccount: payroll@example.iam.gserviceaccount.com }
migration:
  enabled: true
  workloadIdentity: { gcpServiceAccount: payroll-owner@example.iam.gserviceaccount.com }
  env: [{ name: PGUSER, value: payroll-owner@example.iam }]
env: [{ name: PGUSER, value: payroll@example.iam }]
sidecars:
  - name: proxy
    image: cloud-sql-proxy:2
    args: [--port=5432, --private-ip, "example:europe-west1:payroll"]
autoscaling: { enabled: true, maxReplicas: 6 }
jobs:
  repair: { pipeline: payroll, command: rebuild, args: [--handler, balance, --rate, "2000000"] }
networkPolicy:
  enabled: true
  # The instance, the brokers, Google's APIs and the node's token service.
  egress:
    - ports: [{ port: 3307 }, { port: 9092 }, { port: 443 }, { port: 80 }, { port: 988 }]
pipelines:
  payroll: |
    name: payroll
    database: { url: "postgres://127.0.0.1/payroll", auth: gcp }
    kafka: { brokers: "bootstrap.payroll.europe-west1.managedkafka.example.cloud.goog:9092", auth: gcp }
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
