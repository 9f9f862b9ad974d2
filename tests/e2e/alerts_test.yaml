# For `promtool test rules`: which alerts fire after 20 minutes.
rule_files: [../../deploy/alerts.yaml]
tests:
  - name: a busy leader, and a standby with a backlog
    interval: 1m
    input_series:
      - {series: 'leader_election_master_status{job="berth", instance="a"}', values: 1x20}
      - {series: 'leader_election_master_status{job="berth", instance="b"}', values: 0x20}
      - {series: 'scheduler_pending_pods{job="berth", instance="a", queue="active"}', values: 5x20}
      - {series: 'scheduler_pending_pods{job="berth", instance="b", queue="active"}', values: 5x20}
      - {series: 'scheduler_schedule_attempts_total{job="berth", instance="a", result="scheduled"}', values: 0+50x20}
      - {series: 'scheduler_schedule_attempts_total{job="berth", instance="a", result="error"}', values: 0+1x20}
      - {series: 'scheduler_config_last_reload_successful{job="berth", instance="a"}', values: 1x20}
      - {series: 'process_start_time_seconds{job="berth", instance="a"}', values: 1x10 2x10}
    promql_expr_test:
      - {expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 20m, exp_samples: []}
  - name: a lone leader that tries nothing, with a refused configuration
    interval: 1m
    input_series:
      - {series: 'leader_election_master_status{job="berth", instance="a"}', values: 1x20}
      - {series: 'scheduler_pending_pods{job="berth", instance="a", queue="active"}', values: 5x20}
      - {series: 'scheduler_schedule_attempts_total{job="berth", instance="a", result="scheduled"}', values: 9x20}
      - {series: 'scheduler_config_last_reload_successful{job="berth", instance="a"}', values: 0x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="BerthHasNoStandby"}', value: 1}
          - {labels: '{alertname="BerthIsStalled"}', value: 1}
          - {labels: '{alertname="BerthConfigurationRefused"}', value: 1}
  - name: errors, restarts and no leader
    interval: 1m
    input_series:
      - {series: 'scheduler_schedule_attempts_total{job="berth", instance="a", result="error"}', values: 0+1x20}
      - {series: 'process_start_time_seconds{job="berth", instance="a"}', values: 1x5 2x5 3x5 4x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="BerthHasNoLeader"}', value: 1}
          - {labels: '{alertname="BerthAttemptsFail"}', value: 1}
          - {labels: '{alertname="BerthKeepsRestarting"}', value: 1}
  - name: expected answers, a brief outage, and events in terminating namespaces
    interval: 1m
    input_series:
      - {series: 'scheduler_api_writes_total{job="berth", resource="pods/binding", result="conflict"}', values: 0+50x20}
      - {series: 'scheduler_api_writes_total{job="berth", resource="pods/binding", result="throttled"}', values: 0+50x20}
      - {series: 'scheduler_api_writes_total{job="berth", resource="pods/status", result="not_found"}', values: 0+50x20}
      - {series: 'scheduler_api_writes_total{job="berth", resource="leases", result="failure"}', values: 0x11 0+30x4 120x3}
      - {series: 'scheduler_api_writes_total{job="berth", resource="events", result="failure"}', values: 0+5x20}
      - {series: 'scheduler_api_writes_total{job="berth", resource="events", result="success"}', values: 0+50x20}
    promql_expr_test:
      - {expr: &failing_writes 'count by (resource) (ALERTS{alertname="BerthWritesFail", alertstate="firing"})', eval_time: 20m, exp_samples: []}
  - name: one status that fails at the longest backoff, and no permission for events
    interval: 1m
    input_series:
      - {series: 'scheduler_api_writes_total{job="berth", resource="pods/status", result="failure"}', values: 0+1x20}
      - {series: 'scheduler_api_writes_total{job="berth", resource="pods/status", result="success"}', values: 0+500x20}
      - {series: 'scheduler_api_writes_total{job="berth", resource="events", result="failure"}', values: 0+5x20}
      - {series: 'scheduler_api_writes_total{job="berth", resource="events", result="success"}', values: 9x20}
    promql_expr_test:
      - expr: *failing_writes
        eval_time: 20m
        exp_samples:
          - {labels: '{resource="pods/status"}', value: 1}
          - {labels: '{resource="events"}', value: 1}
