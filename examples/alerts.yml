# Alerts for a live run. The limits suit a stream of a few images a second or more; set your own.
groups:
  - name: lookback
    rules:
      - alert: LookbackStageDown
        expr: up{job="lookback"} == 0
        for: 1m
        annotations:
          summary: The stage at {{ $labels.instance }} does not answer.

      - alert: LookbackStageUnhealthy
        expr: lookback_healthy == 0
        for: 5m
        annotations:
          summary: The {{ $labels.stage }} is stuck, cannot reach Kafka, or has not finished starting.

      - alert: LookbackStageImpaired
        expr: lookback_problems > 0
        for: 5m
        annotations:
          summary: The {{ $labels.stage }} cannot do all of its work. `lookback status` says why.

      - alert: LookbackSourceChanged
        expr: lookback_alert == 1
        annotations:
          summary: '{{ or $labels.source "The stream" }} is {{ $labels.kind }}. `lookback status` says what was seen.'

      - alert: LookbackFallingBehind
        expr: lookback_lag_records > 10000 and deriv(lookback_lag_records[10m]) > 0
        for: 10m
        annotations:
          summary: The {{ $labels.stage }} is {{ $value | humanize }} records behind, and that is growing.

      - alert: LookbackLabelsDriedUp
        expr: lookback_label_silence_seconds > lookback_label_silence_limit_seconds and lookback_waiting_images > 0
        for: 15m
        annotations:
          summary: No label has come for {{ $value | humanizeDuration }}.

      - alert: LookbackEstimatedAccuracyDropped
        expr: >
          avg_over_time(lookback_estimated_accuracy[1d]) - lookback_estimated_accuracy
          > 0.05 + 2 * lookback_estimate_error
          unless lookback_labels_biased == 1
        for: 10m
        annotations:
          summary: Estimated accuracy is {{ $value | humanizePercentage }} below the day's mean, more than its error explains.

      - alert: LookbackLabelsDisagree
        expr: lookback_estimate_error > 0.15 unless lookback_labels_biased == 1
        for: 5m
        annotations:
          summary: Labels contradict the model's confidence. They may be wrong, or a class may be new.

      - alert: LookbackAuditsUnanswered
        expr: lookback_audits_unanswered > 10 and lookback_audits_unanswered > 0.25 * lookback_audits
        for: 2d
        annotations:
          summary: Over a quarter of the audits have no label. If people skip hard images, audited accuracy is too high.

      - alert: LookbackManyRejected
        expr: rate(lookback_rejected_total[15m]) > 0.05 * rate(lookback_images_total[15m])
        for: 15m
        annotations:
          summary: Over 5% of inputs are rejected. The dashboard gives the reasons.

      - alert: LookbackUpdatesRefused
        expr: increase(lookback_refused_updates_total[15m]) > 0
        annotations:
          summary: Updates gave a loss or weights that are not finite, and were undone.

      - alert: LookbackLearningLeftPaused
        expr: lookback_learning_paused == 1
        for: 1d
        annotations:
          summary: Learning has been paused for a day.
