# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: a critical finding that two servers report is one alert, and a warning waits
    interval: 1m
    input_series:
      - series: gpuinv_finding{instance="a", node="n1", rule="xid", severity="critical", summary="Xid 79"}
        values: 1x40
      - series: gpuinv_finding{instance="b", node="n1", rule="xid", severity="critical", summary="Xid 79"}
        values: 1x40
      - series: gpuinv_finding{instance="a", node="n2", rule="pcie_slow", severity="warning", summary="slow"}
        values: 1x40
      - series: gpuinv_finding{instance="a", node="n3", rule="node_stale", severity="warning"}
        values: 1x40
    alert_rule_test:
      - alertname: GpuinvCriticalFinding
        eval_time: 2m
        exp_alerts:
          - exp_labels: {node: n1, rule: xid, severity: critical, summary: Xid 79}
            exp_annotations:
              summary: "n1: Xid 79"
              description: "`gpuinv health n1` has the evidence and what to do."
      - {alertname: GpuinvWarningFinding, eval_time: 20m, exp_alerts: []}
      - alertname: GpuinvWarningFinding
        eval_time: 35m
        exp_alerts:
          - exp_labels: {node: n2, rule: pcie_slow, severity: warning, summary: slow}
            exp_annotations:
              summary: "n2: slow"
              description: "`gpuinv health n2` has the evidence and what to do."
      - {alertname: GpuinvNodeStale, eval_time: 8m, exp_alerts: []}
      - alertname: GpuinvNodeStale
        eval_time: 12m
        exp_alerts:
          - exp_labels: {node: n3, rule: node_stale, severity: warning}
            exp_annotations: {summary: n3 has stopped reporting}

  - name: a finding without a node is the server's
    interval: 1m
    input_series:
      - {series: 'gpuinv_finding{instance="a", severity="critical", summary="cannot write"}', values: 1x5}
    alert_rule_test:
      - alertname: GpuinvCriticalFinding
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, summary: cannot write}
            exp_annotations:
              summary: "The server: cannot write"
              description: "`gpuinv health` has the evidence and what to do."

  - name: many stale nodes raise an alert until they are cordoned
    interval: 1m
    input_series:
      - {series: 'gpuinv_node_stale{node="n1"}', values: 1x20}
      - {series: 'gpuinv_node_stale{node="n2"}', values: 1x20}
      - {series: 'gpuinv_node_stale{node="n3"}', values: 1x20}
      - {series: 'gpuinv_node_stale{node="n4"}', values: 0x20}
      - {series: 'gpuinv_node_cordoned{node="n1"}', values: 0x10 1x9}
    alert_rule_test:
      - alertname: GpuinvManyNodesStale
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: 75% of the nodes have stopped reporting}
      - {alertname: GpuinvManyNodesStale, eval_time: 15m, exp_alerts: []}

  - name: a server that is not scraped at all is down
    alert_rule_test:
      - alertname: GpuinvServerDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: gpuinv, severity: critical}
            exp_annotations:
              summary: A gpuinv server cannot be scraped, so its findings raise no alerts

  - name: only the server in trouble is named
    interval: 1m
    input_series:
      - {series: 'up{job="gpuinv", instance="a"}', values: 1x30}
      - {series: 'gpuinv_database_up{instance="a"}', values: 1x5 0x24}
      - {series: 'gpuinv_database_up{instance="b"}', values: 1x30}
      - {series: 'gpuinv_commits_total{instance="a"}', values: 0+30x30}
      - {series: 'gpuinv_commit_seconds_total{instance="a"}', values: 0+60x30}
      - {series: 'gpuinv_commits_total{instance="b"}', values: 0+240x30}
      - {series: 'gpuinv_commit_seconds_total{instance="b"}', values: 0+2x30}
      - {series: 'gpuinv_node_lost_messages_total{instance="a", node="n1"}', values: 0x5 9x24}
      - {series: 'gpuinv_node_lost_messages_total{instance="a", node="n2"}', values: 4x30}
    alert_rule_test:
      - {alertname: GpuinvServerDown, eval_time: 10m, exp_alerts: []}
      - alertname: GpuinvDatabaseDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations: {summary: a cannot write to its database}
      - alertname: GpuinvSlowCommits
        eval_time: 25m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: A commit on a takes 2s}
      - alertname: GpuinvMessagesLost
        eval_time: 10m
        exp_alerts:
          - exp_labels: {node: n1, severity: warning}
            exp_annotations: {summary: Messages from n1 were lost; its spool may be too small}
