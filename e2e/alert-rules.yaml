# For `promtool test rules`, which .ci/packaging runs. Samples are a minute apart.
rule_files: [rules.yaml]
tests:
  - name: a change of leader is quiet, and having none is not
    interval: 1m
    input_series:
      - {series: 'tidegate_leader{job="tidegate", pod="a"}', values: 1 1 stale}
      - {series: 'tidegate_leader{job="tidegate", pod="b"}', values: 0 0 0 1 1 0x5}
    promql_expr_test:
      - {eval_time: 4m, expr: ALERTS, exp_samples: []}
      - eval_time: 7m
        expr: &firing count by (alertname, name, result) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="TidegateHasNoLeader"}', value: 1}

  - name: only lasting trouble fires, whichever replica reports it
    interval: 1m
    input_series:
      - {series: 'tidegate_leader{job="tidegate"}', values: 1x20}
      - {series: 'tidegate_rollout_phase{job="tidegate", namespace="n", name="stuck", phase="RollingBack", pod="a"}', values: 1x9 stale}
      - {series: 'tidegate_rollout_phase{job="tidegate", namespace="n", name="stuck", phase="RollingBack", pod="b"}', values: _x10 1x10}
      - {series: 'tidegate_rollout_phase{job="tidegate", namespace="n", name="back", phase="RollingBack"}', values: 1x2 stale}
      - {series: 'tidegate_rollout_phase{job="tidegate", namespace="n", name="back", phase="RolledBack"}', values: _x3 1x17}
      - {series: 'tidegate_rollout_stalled{job="tidegate", namespace="n", name="back"}', values: 1x20}
      - {series: 'tidegate_rollout_stalled{job="tidegate", namespace="n", name="stalled"}', values: 1x20}
      - {series: 'tidegate_rollout_stalled{job="tidegate", namespace="n", name="well"}', values: 0x20}
      - {series: 'tidegate_cluster_ready{job="tidegate", namespace="n", name="lost"}', values: 0x20}
      - {series: 'tidegate_cluster_ready{job="tidegate", namespace="n", name="restarting"}', values: 1x17 0x2}
      - {series: 'tidegate_cluster_agent_stopped{job="tidegate", namespace="n", name="unguarded"}', values: 1x20}
      - {series: 'tidegate_cluster_token_expiring{job="tidegate", namespace="n", name="expiring"}', values: 1x20}
      - {series: 'tidegate_cluster_token_expiring{job="tidegate", namespace="n", name="retried"}', values: 0x15 1x5}
      - {series: 'tidegate_member_writes_total{job="tidegate", result="error"}', values: 0+1x20}
      - {series: 'tidegate_alert_requests_total{job="tidegate", result="200"}', values: 0+1x20}
      - {series: 'tidegate_alert_requests_total{job="tidegate", result="401"}', values: 1x9 2x10}
    promql_expr_test:
      - {eval_time: 4m, expr: *firing, exp_samples: []}
      - eval_time: 20m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TidegateRollbackIsStuck", name="stuck"}', value: 1}
          - {labels: '{alertname="TidegateRolloutIsStalled", name="stalled"}', value: 1}
          - {labels: '{alertname="TidegateClusterIsUnreachable", name="lost"}', value: 1}
          - {labels: '{alertname="TidegateAgentHasStopped", name="unguarded"}', value: 1}
          - {labels: '{alertname="TidegateTokenIsExpiring", name="expiring"}', value: 1}
          - {labels: '{alertname="TidegateWritesAreFailing"}', value: 1}
          - {labels: '{alertname="TidegateRefusesAlerts", result="401"}', value: 1}
