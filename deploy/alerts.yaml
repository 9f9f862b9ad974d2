# Prometheus rules. They expect Berth's replicas to be scraped as the job `berth`.
groups:
  - name: berth
    rules:
      - alert: BerthHasNoLeader
        expr: absent(leader_election_master_status{job="berth"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of Berth leads, so its pods stay pending. Each replica's /readyz says what it lacks.
      - alert: BerthHasNoStandby
        expr: count(leader_election_master_status{job="berth"}) < 2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Only one replica of Berth answers.
      - alert: BerthIsStalled
        expr: |
          (scheduler_pending_pods{job="berth", queue="active"} > 0)
            and on (instance) (leader_election_master_status{job="berth"} == 1)
            unless on (instance) (rate(scheduler_schedule_attempts_total{job="berth"}[2m]) > 0)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The leader has pods to try, and tries none. It may be unable to list or to bind.
      - alert: BerthAttemptsFail
        expr: |
          sum(rate(scheduler_schedule_attempts_total{job="berth", result="error"}[5m]))
            > 0.1 * sum(rate(scheduler_schedule_attempts_total{job="berth"}[5m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of Berth's attempts end in an error. The pods' PodScheduled conditions say which.
      - alert: BerthWritesFail
        # A terminating namespace rejects events, so events count only while none succeeds.
        expr: |
          sum by (resource) (increase(scheduler_api_writes_total{job="berth", result="failure"}[5m])) >= 3
            unless sum by (resource) (increase(scheduler_api_writes_total{job="berth", resource="events", result="success"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Berth's writes to {{ $labels.resource }} keep failing. Its log or the pods' conditions give the API server's answer.
      - alert: BerthConfigurationRefused
        expr: scheduler_config_last_reload_successful{job="berth"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Berth has not taken the last edit of its configuration. Its log says why.
      - alert: BerthKeepsRestarting
        expr: changes(process_start_time_seconds{job="berth"}[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: A replica of Berth has restarted three times in half an hour. It may lack memory, or lose its lease.
