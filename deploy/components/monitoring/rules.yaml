apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: tidegate
  namespace: tidegate-system
spec:
  groups:
    # `max by` drops the pod, so that a change of leader doesn't start an alert's clock again.
    - name: tidegate
      rules:
        - alert: TidegateHasNoLeader
          expr: absent(tidegate_leader{job="tidegate"} == 1)
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: No replica of tidegate is in charge, so no release moves or rolls back.
            description: Look at the controller's pods and their logs.
        - alert: TidegateRollbackIsStuck
          expr: max by (namespace, name) (tidegate_rollout_phase{job="tidegate", phase="RollingBack"}) == 1
          for: 15m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.namespace }}/{{ $labels.name }} has been rolling back for 15 minutes."
            description: "Run: tidegate status -n {{ $labels.namespace }} {{ $labels.name }}"
        - alert: TidegateRolloutIsStalled
          expr: >-
            max by (namespace, name) (tidegate_rollout_stalled{job="tidegate"}) == 1
            unless on (namespace, name) tidegate_rollout_phase{job="tidegate", phase=~"RollingBack|RolledBack"}
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.namespace }}/{{ $labels.name }} can't go on until someone acts."
            description: "Run: tidegate status -n {{ $labels.namespace }} {{ $labels.name }}"
        - alert: TidegateClusterIsUnreachable
          expr: max by (namespace, name) (tidegate_cluster_ready{job="tidegate"}) == 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "The member {{ $labels.namespace }}/{{ $labels.name }} does not answer, and holds its wave."
            description: "Run: tidegate doctor -n {{ $labels.namespace }}"
        - alert: TidegateAgentHasStopped
          expr: max by (namespace, name) (tidegate_cluster_agent_stopped{job="tidegate"}) == 1
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "The agent of {{ $labels.namespace }}/{{ $labels.name }} has stopped, so it withdraws no canary."
            description: "Run: tidegate doctor -n {{ $labels.namespace }}"
        - alert: TidegateTokenIsExpiring
          expr: max by (namespace, name) (tidegate_cluster_token_expiring{job="tidegate"}) == 1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "The token for the member {{ $labels.namespace }}/{{ $labels.name }} can't be renewed."
            description: "Run: tidegate doctor -n {{ $labels.namespace }}"
        - alert: TidegateWritesAreFailing
          expr: sum(rate(tidegate_member_writes_total{job="tidegate", result="error"}[5m])) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Writes to members have been failing for 15 minutes.
            description: "Run: tidegate list -A"
        - alert: TidegateRefusesAlerts
          expr: sum by (result) (rate(tidegate_alert_requests_total{job="tidegate", result!~"2.."}[15m])) > 0
          labels: {severity: warning}
          annotations:
            summary: "tidegate answers {{ $labels.result }} to alerts, so they roll nothing back."
            description: The controller's log says why. For 401, compare Alertmanager's token with the controller's.
