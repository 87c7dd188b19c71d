# Alerts for gpuinv, which must be scraped as the job "gpuinv". Servers that share a database tell the
# same of the fleet, so those rules drop `instance`. Cordoned and resolved findings raise nothing.
groups:
  - name: gpuinv-fleet
    rules:
      - alert: GpuinvCriticalFinding
        expr: max without (instance) (gpuinv_finding{severity="critical"})
        for: 1m
        annotations:
          summary: "{{ or $labels.node \"The server\" }}: {{ $labels.summary }}"
          description: "`gpuinv health{{ with $labels.node }} {{ . }}{{ end }}` has the evidence and what to do."
      - alert: GpuinvWarningFinding
        expr: max without (instance) (gpuinv_finding{severity="warning", rule!="node_stale"})
        for: 30m
        annotations:
          summary: "{{ or $labels.node \"The server\" }}: {{ $labels.summary }}"
          description: "`gpuinv health{{ with $labels.node }} {{ . }}{{ end }}` has the evidence and what to do."
      - alert: GpuinvNodeStale
        expr: max without (instance) (gpuinv_finding{rule="node_stale"})
        # Longer than a reboot takes.
        for: 10m
        annotations:
          summary: "{{ $labels.node }} has stopped reporting"
      - alert: GpuinvManyNodesStale
        expr: >-
          max without (instance) (
            avg without (node) (gpuinv_node_stale unless gpuinv_node_cordoned == 1) > 0.25
            and sum without (node) (gpuinv_node_stale unless gpuinv_node_cordoned == 1) >= 3
          )
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of the nodes have stopped reporting"

  - name: gpuinv-server
    rules:
      - alert: GpuinvServerDown
        expr: up{job="gpuinv"} == 0 or absent(up{job="gpuinv"})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: A gpuinv server cannot be scraped, so its findings raise no alerts
      - alert: GpuinvDatabaseDown
        expr: gpuinv_database_up == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot write to its database"
      - alert: GpuinvSlowCommits
        expr: rate(gpuinv_commit_seconds_total[5m]) / (rate(gpuinv_commits_total[5m]) > 0) > 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "A commit on {{ $labels.instance }} takes {{ $value | humanizeDuration }}"
      - alert: GpuinvMessagesLost
        expr: max without (instance) (increase(gpuinv_node_lost_messages_total[1h])) > 0
        labels:
          severity: warning
        annotations:
          summary: "Messages from {{ $labels.node }} were lost; its spool may be too small"
