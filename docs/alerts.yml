# Prometheus rules for the metrics of package telemetry. runbook.md says what to do about each.
groups:
  - name: ackq
    rules:
      - alert: AckqDeadLetters
        expr: sum by (messaging_destination_name) (increase(ackq_verdicts_total{ackq_outcome="dead-lettered"}[10m])) > 0
        labels: {severity: ticket}
      - alert: AckqDropping
        expr: sum by (messaging_destination_name) (increase(ackq_dropped_total[10m])) > 0
        labels: {severity: ticket}
      - alert: AckqLosses
        expr: sum by (messaging_destination_name) (increase(ackq_losses_total[10m])) > 0
        labels: {severity: page}
      - alert: AckqMostlyFailing
        expr: >
          sum by (messaging_destination_name) (rate(ackq_verdicts_total{ackq_outcome="retried"}[5m]))
          / sum by (messaging_destination_name) (rate(ackq_verdicts_total[5m])) > 0.5
        for: 5m
        labels: {severity: page}
      - alert: AckqNotConsuming
        expr: sum by (instance, messaging_destination_name) (ackq_consumers{ackq_state=~"reconnecting|subscribing|stalled|stuck|paused"}) > 0
        for: 5m
        labels: {severity: page}
      - alert: AckqPartitionWithoutOwner
        expr: sum by (messaging_destination_name, messaging_consumer_group_name, messaging_destination_partition_id) (ackq_partition_owned) == 0
        for: 2m
        labels: {severity: page}
      - alert: AckqPublishingBlocked
        expr: rate(ackq_blocked_time_seconds_total[2m]) > 0.5
        labels: {severity: page}
      - alert: AckqSendsFailing
        expr: sum by (messaging_destination_name, error_type) (rate(messaging_client_sent_messages_total{error_type!=""}[5m])) > 0
        for: 5m
        labels: {severity: page}
      - alert: AckqReconnecting
        expr: increase(ackq_reconnects_total[15m]) > 10
        labels: {severity: ticket}
