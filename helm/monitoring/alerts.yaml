# A Prometheus rule file for processes that are scraped as the job `counterfoil`. The chart narrows that selector to
# its release, and takes the number that ends an expression for its threshold.
groups:
  - name: counterfoil
    rules:
      - alert: CounterfoilNoConsumer
        expr: absent(counterfoil_paused{job="counterfoil"})
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No process of {{ $labels.job }} is running, so nothing is applied.
          runbook_url: docs/runbook.md#no-consumer-is-running

      - alert: CounterfoilPaused
        expr: max by (namespace, job, pipeline, reason) (counterfoil_paused{job="counterfoil"}) == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The pipeline {{ $labels.pipeline }} is paused for {{ $labels.reason }}.
          runbook_url: docs/runbook.md#pauses

      - alert: CounterfoilLagging
        expr: max by (namespace, job, pipeline, topic) (counterfoil_lag_seconds{job="counterfoil"}) > 300
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The pipeline {{ $labels.pipeline }} is {{ $value | humanizeDuration }} behind on {{ $labels.topic }}.
          runbook_url: docs/runbook.md#lag-keeps-growing

      - alert: CounterfoilDeadEvents
        expr: max by (namespace, job, pipeline) (counterfoil_inbox_events{job="counterfoil", state="dead"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Events of {{ $labels.pipeline }} that were not applied and wait for a person: {{ $value }}."
          runbook_url: docs/runbook.md#failures

      - alert: CounterfoilOverdueEntities
        expr: max by (namespace, job, pipeline) (counterfoil_overdue_entities{job="counterfoil"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Entities of {{ $labels.pipeline }} whose missing number is overdue: {{ $value }}."
          runbook_url: docs/runbook.md#events-are-held

      # A count cannot tell one entity from the next. Where some are always held for a moment, raise the threshold.
      - alert: CounterfoilHeldEntities
        expr: max by (namespace, job, pipeline) (counterfoil_held_entities{job="counterfoil"}) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "Entities of {{ $labels.pipeline }} whose events stay held: {{ $value }}."
          runbook_url: docs/runbook.md#events-are-held

      - alert: CounterfoilMissedDeletes
        expr: max by (namespace, job, pipeline) (counterfoil_compaction_gaps{job="counterfoil"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Partitions of {{ $labels.pipeline }} that may have lost deletes to compaction: {{ $value }}."
          runbook_url: docs/runbook.md#missed-deletes

      - alert: CounterfoilJobStopped
        expr: max by (namespace, job, pipeline) (counterfoil_jobs{job="counterfoil", state="stopped"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Backfills or rebuilds of {{ $labels.pipeline }} that have stopped before their end: {{ $value }}."
          runbook_url: docs/runbook.md#a-job-has-stopped

      # The first half counts conflicts that a new process met before its first scrape.
      - alert: CounterfoilConflicts
        expr: >-
          sum by (namespace, job, pipeline, source) (
            (
              counterfoil_events_total{job="counterfoil", outcome="conflict"}
              unless last_over_time(counterfoil_events_total{job="counterfoil", outcome="conflict"}[1h] offset 15m)
            )
            or increase(counterfoil_events_total{job="counterfoil", outcome="conflict"}[15m])
          ) > 0
        labels: { severity: warning }
        annotations:
          summary: Known ids come from the source {{ $labels.source }} of {{ $labels.pipeline }} with other content.
          runbook_url: docs/runbook.md#conflicts

      - alert: CounterfoilOutboxStuck
        expr: >-
          max by (namespace, job, pipeline, destination)
          (counterfoil_outbox_oldest_age_seconds{job="counterfoil", state="waiting"}) > 600
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: A message of {{ $labels.pipeline }} for {{ $labels.destination }} has waited {{ $value | humanizeDuration }}.
          runbook_url: docs/runbook.md#the-outbox-is-stuck

      - alert: CounterfoilDeadMessages
        expr: >-
          max by (namespace, job, pipeline, destination)
          (counterfoil_outbox_messages{job="counterfoil", state="dead"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Messages of {{ $labels.pipeline }} for {{ $labels.destination }} that were given up: {{ $value }}."
          runbook_url: docs/runbook.md#the-outbox-is-stuck
