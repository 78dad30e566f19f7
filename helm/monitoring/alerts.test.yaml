# For `promtool test rules`.
rule_files: [alerts.yaml]
tests:
  - name: no consumer, once the last replica has been gone for five minutes
    interval: 1m
    input_series:
      - { series: 'counterfoil_paused{job="counterfoil", instance="a"}', values: 0+0x4 stale }
      - { series: 'counterfoil_paused{job="counterfoil", instance="b"}', values: 0+0x19 stale }
      - { series: 'counterfoil_paused{job="other"}', values: 0+0x30 }
    alert_rule_test:
      - { alertname: CounterfoilNoConsumer, eval_time: 24m }
      - alertname: CounterfoilNoConsumer
        eval_time: 25m
        exp_alerts:
          - exp_labels: { job: counterfoil, severity: critical }
            exp_annotations:
              summary: No process of counterfoil is running, so nothing is applied.
              runbook_url: docs/runbook.md#no-consumer-is-running

  - name: a lasting pause is one alert for all replicas, and a failover is none
    interval: 1m
    input_series:
      - { series: 'counterfoil_paused{job="counterfoil", instance="a", pipeline="pay", reason="gap"}', values: 0+0x9 1+0x9 0+0x5 }
      - { series: 'counterfoil_paused{job="counterfoil", instance="b", pipeline="pay", reason="gap"}', values: 0+0x9 1+0x9 0+0x5 }
      - { series: 'counterfoil_paused{job="counterfoil", pipeline="pay", reason="database_read_only"}', values: 1+0x3 0+0x20 }
    alert_rule_test:
      - { alertname: CounterfoilPaused, eval_time: 3m }
      - { alertname: CounterfoilPaused, eval_time: 14m }
      - alertname: CounterfoilPaused
        eval_time: 15m
        exp_alerts:
          - exp_labels: { job: counterfoil, pipeline: pay, reason: gap, severity: critical }
            exp_annotations:
              summary: The pipeline pay is paused for gap.
              runbook_url: docs/runbook.md#pauses
      - { alertname: CounterfoilPaused, eval_time: 20m }

  - name: lag follows a partition from one replica to the next
    interval: 1m
    input_series:
      - { series: 'counterfoil_lag_seconds{job="counterfoil", instance="a", pipeline="pay", topic="leave"}', values: 0+60x9 stale }
      - { series: 'counterfoil_lag_seconds{job="counterfoil", instance="b", pipeline="pay", topic="leave"}', values: _x10 600+60x9 0 }
      - { series: 'counterfoil_lag_seconds{job="counterfoil", instance="b", pipeline="pay", topic="calm"}', values: 300+0x20 }
    alert_rule_test:
      - { alertname: CounterfoilLagging, eval_time: 15m }
      - alertname: CounterfoilLagging
        eval_time: 16m
        exp_alerts:
          - exp_labels: { job: counterfoil, pipeline: pay, topic: leave, severity: warning }
            exp_annotations:
              summary: The pipeline pay is 16m 0s behind on leave.
              runbook_url: docs/runbook.md#lag-keeps-growing
      - { alertname: CounterfoilLagging, eval_time: 20m }

  - name: dead events are counted once, and waiting ones not at all
    interval: 1m
    input_series:
      - { series: 'counterfoil_inbox_events{job="counterfoil", instance="a", pipeline="pay", state="dead"}', values: 0+0x9 3+0x9 0 }
      - { series: 'counterfoil_inbox_events{job="counterfoil", instance="b", pipeline="pay", state="dead"}', values: 0+0x9 3+0x9 0 }
      - { series: 'counterfoil_inbox_events{job="counterfoil", instance="a", pipeline="pay", state="waiting"}', values: 9+0x20 }
    alert_rule_test:
      - { alertname: CounterfoilDeadEvents, eval_time: 9m }
      - alertname: CounterfoilDeadEvents
        eval_time: 15m
        exp_alerts:
          - exp_labels: { job: counterfoil, pipeline: pay, severity: warning }
            exp_annotations:
              summary: "Events of pay that were not applied and wait for a person: 3."
              runbook_url: docs/runbook.md#failures
      - { alertname: CounterfoilDeadEvents, eval_time: 20m }

  - name: one conflict shows, even before a process's first scrape, and duplicates do not
    interval: 1m
    input_series:
      - { series: 'counterfoil_events_total{job="counterfoil", instance="a", pipeline="pay", source="leave", outcome="conflict"}', values: 0+0x19 1+0x70 }
      - { series: 'counterfoil_events_total{job="counterfoil", instance="b", pipeline="pay", source="leave", outcome="conflict"}', values: _x60 1+0x30 }
      - { series: 'counterfoil_events_total{job="counterfoil", instance="a", pipeline="pay", source="leave", outcome="duplicate"}', values: 0+9x90 }
    alert_rule_test:
      - { alertname: CounterfoilConflicts, eval_time: 19m }
      - alertname: CounterfoilConflicts
        eval_time: 20m
        exp_alerts: &conflict
          - exp_labels: { job: counterfoil, pipeline: pay, source: leave, severity: warning }
            exp_annotations:
              summary: Known ids come from the source leave of pay with other content.
              runbook_url: docs/runbook.md#conflicts
      - { alertname: CounterfoilConflicts, eval_time: 40m }
      - { alertname: CounterfoilConflicts, eval_time: 61m, exp_alerts: *conflict }
      - { alertname: CounterfoilConflicts, eval_time: 80m }

  - name: an outbox is stuck when its oldest message ages, however few there are
    interval: 1m
    input_series:
      - series: counterfoil_outbox_oldest_age_seconds{job="counterfoil", pipeline="pay", destination="mail", state="waiting"}
        values: 0+60x19 0
      - series: counterfoil_outbox_oldest_age_seconds{job="counterfoil", pipeline="pay", destination="bank", state="dead"}
        values: 9000+0x20
      - series: counterfoil_outbox_messages{job="counterfoil", pipeline="pay", destination="mail", state="waiting"}
        values: 1+0x20
      - series: counterfoil_outbox_messages{job="counterfoil", pipeline="pay", destination="bank", state="dead"}
        values: 2+0x20
    alert_rule_test:
      - { alertname: CounterfoilOutboxStuck, eval_time: 15m }
      - alertname: CounterfoilOutboxStuck
        eval_time: 16m
        exp_alerts:
          - exp_labels: { job: counterfoil, pipeline: pay, destination: mail, severity: critical }
            exp_annotations:
              summary: A message of pay for mail has waited 16m 0s.
              runbook_url: docs/runbook.md#the-outbox-is-stuck
      - { alertname: CounterfoilOutboxStuck, eval_time: 20m }
      - alertname: CounterfoilDeadMessages
        eval_time: 5m
        exp_alerts:
          - exp_labels: { job: counterfoil, pipeline: pay, destination: bank, severity: warning }
            exp_annotations:
              summary: "Messages of pay for bank that were given up: 2."
              runbook_url: docs/runbook.md#the-outbox-is-stuck

  - name: missed deletes, until a person has accepted the gap
    interval: 1m
    input_series:
      - { series: 'counterfoil_compaction_gaps{job="counterfoil", pipeline="pay", instance="a"}', values: 0 2+0x9 0+0x5 }
      - { series: 'counterfoil_compaction_gaps{job="counterfoil", pipeline="pay", instance="b"}', values: 0 2+0x9 0+0x5 }
    alert_rule_test:
      - { alertname: CounterfoilMissedDeletes, eval_time: 5m }
      - alertname: CounterfoilMissedDeletes
        eval_time: 6m
        exp_alerts:
          - exp_labels: { job: counterfoil, pipeline: pay, severity: warning }
            exp_annotations:
              summary: "Partitions of pay that may have lost deletes to compaction: 2."
              runbook_url: docs/runbook.md#missed-deletes
      - { alertname: CounterfoilMissedDeletes, eval_time: 11m }

  - name: overdue entities are counted once, until their numbers come or are skipped
    interval: 1m
    input_series:
      - { series: 'counterfoil_overdue_entities{job="counterfoil", pipeline="pay", instance="a"}', values: 0+0x9 2+0x9 0 }
      - { series: 'counterfoil_overdue_entities{job="counterfoil", pipeline="pay", instance="b"}', values: 0+0x9 2+0x9 0 }
      - { series: 'counterfoil_held_entities{job="counterfoil", pipeline="pay", instance="a"}', values: 5+0x20 }
    alert_rule_test:
      - { alertname: CounterfoilOverdueEntities, eval_time: 14m }
      - alertname: CounterfoilOverdueEntities
        eval_time: 15m
        exp_alerts:
          - exp_labels: { job: counterfoil, pipeline: pay, severity: warning }
            exp_annotations:
              summary: "Entities of pay whose missing number is overdue: 2."
              runbook_url: docs/runbook.md#events-are-held
      - { alertname: CounterfoilOverdueEntities, eval_time: 20m }

  - name: a job that stays stopped is an alert, and one that is soon taken up is none
    interval: 1m
    input_series:
      - { series: 'counterfoil_jobs{job="counterfoil", pipeline="pay", state="stopped"}', values: 1+0x4 0+0x4 1+0x19 0 }
      - { series: 'counterfoil_jobs{job="counterfoil", pipeline="pay", state="running"}', values: 1+0x30 }
    alert_rule_test:
      - { alertname: CounterfoilJobStopped, eval_time: 24m }
      - alertname: CounterfoilJobStopped
        eval_time: 25m
        exp_alerts:
          - exp_labels: { job: counterfoil, pipeline: pay, severity: warning }
            exp_annotations:
              summary: "Backfills or rebuilds of pay that have stopped before their end: 1."
              runbook_url: docs/runbook.md#a-job-has-stopped
      - { alertname: CounterfoilJobStopped, eval_time: 30m }

  - name: an hour of held entities is an alert across a restart, and shorter spells are none
    interval: 1m
    input_series:
      - { series: 'counterfoil_held_entities{job="counterfoil", pipeline="pay", instance="a"}', values: 3+0x29 0 3+0x38 0 }
      - { series: 'counterfoil_held_entities{job="counterfoil", pipeline="pay", instance="b"}', values: 3+0x69 0 }
      - { series: 'counterfoil_held_entities{job="counterfoil", pipeline="calm", instance="a"}', values: 9+0x39 0 9+0x29 }
    alert_rule_test:
      - { alertname: CounterfoilHeldEntities, eval_time: 59m }
      - alertname: CounterfoilHeldEntities
        eval_time: 60m
        exp_alerts:
          - exp_labels: { job: counterfoil, pipeline: pay, severity: warning }
            exp_annotations:
              summary: "Entities of pay whose events stay held: 3."
              runbook_url: docs/runbook.md#events-are-held
      - { alertname: CounterfoilHeldEntities, eval_time: 70m }
