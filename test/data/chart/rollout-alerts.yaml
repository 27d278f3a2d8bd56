# As alerts.yaml, for the group machinist-rollout.
rule_files: [../../../manifests/chart/files/rules.yaml]
tests:
  - name: a halt fires alone, and a failed node fires where nothing has halted
    interval: 1m
    input_series:
      - series: 'leader_election_master_status{namespace="machinist", service="machinist-metrics", instance="a"}'
        values: 1x240
      - series: 'machinist_rollout_halted{namespace="machinist", service="machinist-metrics", instance="a", pool="bad"}'
        values: 1x240
      - series: 'machinist_rollout_nodes{namespace="machinist", service="machinist-metrics", instance="a", pool="bad", state="degraded"}'
        values: 1x240
      - series: 'machinist_rollout_nodes{namespace="machinist", service="machinist-metrics", instance="a", pool="bad", state="updating"}'
        values: 1x240
      - series: 'machinist_rollout_halted{namespace="machinist", service="machinist-metrics", instance="a", pool="failed"}'
        values: 0x240
      - series: 'machinist_rollout_nodes{namespace="machinist", service="machinist-metrics", instance="a", pool="failed", state="degraded"}'
        values: 2x240
      - series: 'machinist_rollout_nodes{namespace="machinist", service="machinist-metrics", instance="a", pool="retried", state="degraded"}'
        values: 1x9 0x230
    promql_expr_test:
      - expr: &firing count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - labels: '{alertname="MachinistRolloutHalted", namespace="machinist", pool="bad"}'
            value: 1
      - expr: *firing
        eval_time: 200m
        exp_samples:
          - labels: '{alertname="MachinistRolloutHalted", namespace="machinist", pool="bad"}'
            value: 1
          - labels: '{alertname="MachinistNodeUpdateFailed", namespace="machinist", pool="failed"}'
            value: 1

  - name: a drain that a budget holds up for some minutes does not fire
    interval: 1m
    input_series:
      - series: 'leader_election_master_status{namespace="machinist", service="machinist-metrics", instance="a"}'
        values: 1x240
      - series: 'machinist_rollout_blocked_drains{namespace="machinist", service="machinist-metrics", instance="a", pool="brief"}'
        values: 1x20 0x40
      - series: 'machinist_rollout_blocked_drains{namespace="machinist", service="machinist-metrics", instance="a", pool="blocked"}'
        values: 1x60
    promql_expr_test:
      - expr: *firing
        eval_time: 19m
        exp_samples: []
      - expr: *firing
        eval_time: 35m
        exp_samples:
          - labels: '{alertname="MachinistDrainBlocked", namespace="machinist", pool="blocked"}'
            value: 1

  - name: a rollout is stuck unless it moves, waits on purpose or is done
    interval: 1m
    input_series:
      - series: 'leader_election_master_status{namespace="machinist", service="machinist-metrics", instance="a"}'
        values: 1x240
      - series: 'machinist_rollout_nodes{namespace="machinist", service="machinist-metrics", instance="a", pool="stuck", state="pending"}'
        values: 3x240
      - series: 'machinist_rollout_waiting{namespace="machinist", service="machinist-metrics", instance="a", pool="stuck"}'
        values: 0x240
      - series: 'machinist_rollout_node_updates_total{namespace="machinist", service="machinist-metrics", instance="a", pool="stuck", result="updated"}'
        values: 2x240
      - series: 'machinist_rollout_node_updates_total{namespace="machinist", service="machinist-metrics", instance="a", pool="stuck", result="retried"}'
        values: 0+1x240
      - series: 'machinist_rollout_nodes{namespace="machinist", service="machinist-metrics", instance="a", pool="slow", state="pending"}'
        values: 3x240
      - series: 'machinist_rollout_node_updates_total{namespace="machinist", service="machinist-metrics", instance="a", pool="slow", result="updated"}'
        values: 0x99 1x140
      - series: 'machinist_rollout_nodes{namespace="machinist", service="machinist-metrics", instance="a", pool="paused", state="pending"}'
        values: 3x240
      - series: 'machinist_rollout_waiting{namespace="machinist", service="machinist-metrics", instance="a", pool="paused"}'
        values: 1x240
      - series: 'machinist_rollout_nodes{namespace="machinist", service="machinist-metrics", instance="a", pool="done", state="pending"}'
        values: 0x240
      - series: 'machinist_rollout_nodes{namespace="machinist", service="machinist-metrics", instance="a", pool="done", state="updated"}'
        values: 3x240
    promql_expr_test:
      - expr: *firing
        eval_time: 170m
        exp_samples: []
      - expr: *firing
        eval_time: 190m
        exp_samples:
          - labels: '{alertname="MachinistRolloutStuck", namespace="machinist", pool="stuck"}'
            value: 1

  - name: nodes that are left alone, have drifted or lack a Secret
    interval: 1m
    input_series:
      - series: 'leader_election_master_status{namespace="machinist", service="machinist-metrics", instance="a"}'
        values: 1x240
      - series: 'machinist_rollout_nodes{namespace="machinist", service="machinist-metrics", instance="a", pool="a", state="left_alone"}'
        values: 1x90
      - series: 'machinist_rollout_drifted_nodes{namespace="machinist", service="machinist-metrics", instance="a", pool="a"}'
        values: 0x90
      - series: 'machinist_rollout_drifted_nodes{namespace="machinist", service="machinist-metrics", instance="a", pool="b"}'
        values: 4x90
      - series: 'machinist_rollout_secret_problem_nodes{namespace="machinist", service="machinist-metrics", instance="a", pool="b"}'
        values: 1x5 0x85
      - series: 'machinist_rollout_secret_problem_nodes{namespace="machinist", service="machinist-metrics", instance="a", pool="c"}'
        values: 1x90
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: []
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - labels: '{alertname="MachinistNodeSecretsNotWritten", namespace="machinist", pool="c"}'
            value: 1
      - expr: *firing
        eval_time: 65m
        exp_samples:
          - labels: '{alertname="MachinistNodesLeftAlone", namespace="machinist", pool="a"}'
            value: 1
          - labels: '{alertname="MachinistNodesDrifted", namespace="machinist", pool="b"}'
            value: 1
          - labels: '{alertname="MachinistNodeSecretsNotWritten", namespace="machinist", pool="c"}'
            value: 1
