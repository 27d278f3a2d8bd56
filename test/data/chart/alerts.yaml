# For `promtool test rules`. Each check lists all that fires at its time. Samples are a minute apart.
rule_files: [../../../manifests/chart/files/rules.yaml]
tests:
  - name: a hand-over is no alarm, but two standbys are, and so is no replica at all
    interval: 1m
    input_series:
      - series: 'leader_election_master_status{namespace="machinist", service="machinist-metrics", instance="a"}'
        values: 1x9 0x20 stale
      - series: 'leader_election_master_status{namespace="machinist", service="machinist-metrics", instance="b"}'
        values: 0x11 1x7 0x10 stale
      - series: 'leader_election_master_status{namespace="other", service="machinist-metrics", instance="a"}'
        values: 1x90
    promql_expr_test:
      - expr: &firing count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: []
      - expr: *firing
        eval_time: 24m
        exp_samples: []
      - expr: *firing
        eval_time: 26m
        exp_samples:
          - labels: '{alertname="MachinistNoLeader", namespace="machinist", service="machinist-metrics"}'
            value: 1
      - expr: *firing
        eval_time: 33m
        exp_samples:
          - labels: '{alertname="MachinistNoLeader", namespace="machinist", service="machinist-metrics"}'
            value: 1

  - name: errors at the longest retry period fire, and one burst does not
    interval: 1m
    input_series:
      - series: 'leader_election_master_status{namespace="machinist", service="machinist-metrics", instance="a"}'
        values: 1x90
      - series: 'controller_runtime_reconcile_errors_total{namespace="machinist", service="machinist-metrics", instance="a", controller="build"}'
        values: 0 1x16 2x16 3x16 4x16
      - series: 'controller_runtime_reconcile_errors_total{namespace="machinist", service="machinist-metrics", instance="a", controller="render"}'
        values: 0 50x67
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples: []
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - labels: '{alertname="MachinistReconcilesFailing", namespace="machinist", controller="build"}'
            value: 1

  - name: a queue is stuck when the leader finishes nothing, or never ends one sync
    interval: 1m
    input_series:
      - series: 'leader_election_master_status{namespace="machinist", service="machinist-metrics", instance="a"}'
        values: 1x90
      - series: 'leader_election_master_status{namespace="machinist", service="machinist-metrics", instance="b"}'
        values: 0x90
      - series: 'workqueue_depth{namespace="machinist", service="machinist-metrics", instance="a", controller="render"}'
        values: 3x30
      - series: 'workqueue_work_duration_seconds_count{namespace="machinist", service="machinist-metrics", instance="a", controller="render"}'
        values: 7x30
      - series: 'workqueue_longest_running_processor_seconds{namespace="machinist", service="machinist-metrics", instance="a", controller="build"}'
        values: 0+60x30
      - series: 'workqueue_depth{namespace="machinist", service="machinist-metrics", instance="a", controller="no-crd"}'
        values: 1x30
      - series: 'workqueue_work_duration_seconds_count{namespace="machinist", service="machinist-metrics", instance="a", controller="no-crd"}'
        values: 0x30
      - series: 'workqueue_depth{namespace="machinist", service="machinist-metrics", instance="a", controller="busy"}'
        values: 9x30
      - series: 'workqueue_work_duration_seconds_count{namespace="machinist", service="machinist-metrics", instance="a", controller="busy"}'
        values: 0+5x30
      - series: 'workqueue_depth{namespace="machinist", service="machinist-metrics", instance="b", controller="standby"}'
        values: 9x30
      - series: 'workqueue_work_duration_seconds_count{namespace="machinist", service="machinist-metrics", instance="b", controller="standby"}'
        values: 7x30
    promql_expr_test:
      - expr: *firing
        eval_time: 8m
        exp_samples: []
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - labels: '{alertname="MachinistQueueStuck", namespace="machinist", controller="build"}'
            value: 1
          - labels: '{alertname="MachinistQueueStuck", namespace="machinist", controller="render"}'
            value: 1

  - name: a degraded render fires until it is mended
    interval: 1m
    input_series:
      - series: 'leader_election_master_status{namespace="machinist", service="machinist-metrics", instance="a"}'
        values: 1x90
      - series: 'machinist_render_degraded{namespace="machinist", service="machinist-metrics", instance="a", pool="worker"}'
        values: 1x9 0x9
      - series: 'machinist_render_degraded{namespace="machinist", service="machinist-metrics", instance="a", pool="infra"}'
        values: 0x19
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples: []
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - labels: '{alertname="MachinistRenderDegraded", namespace="machinist", pool="worker"}'
            value: 1
      - expr: *firing
        eval_time: 12m
        exp_samples: []

  - name: a build is either failed or blocked
    interval: 1m
    input_series:
      - series: 'leader_election_master_status{namespace="machinist", service="machinist-metrics", instance="a"}'
        values: 1x90
      - series: 'ocl_build_state{namespace="machinist", service="machinist-metrics", instance="a", pool="failed", state="failed"}'
        values: 1x30
      - series: 'machinist_build_degraded{namespace="machinist", service="machinist-metrics", instance="a", pool="failed"}'
        values: 1x30
      - series: 'ocl_build_state{namespace="machinist", service="machinist-metrics", instance="a", pool="interrupted", state="interrupted"}'
        values: 1x30
      - series: 'ocl_build_state{namespace="machinist", service="machinist-metrics", instance="a", pool="blocked", state="pending"}'
        values: 1x30
      - series: 'machinist_build_degraded{namespace="machinist", service="machinist-metrics", instance="a", pool="blocked"}'
        values: 1x30
      - series: 'ocl_build_state{namespace="machinist", service="machinist-metrics", instance="a", pool="slow", state="building"}'
        values: 1x30
      - series: 'machinist_build_degraded{namespace="machinist", service="machinist-metrics", instance="a", pool="slow"}'
        values: 0x30
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples: []
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - labels: '{alertname="MachinistBuildFailed", namespace="machinist", pool="failed"}'
            value: 1
          - labels: '{alertname="MachinistBuildFailed", namespace="machinist", pool="interrupted"}'
            value: 1
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - labels: '{alertname="MachinistBuildFailed", namespace="machinist", pool="failed"}'
            value: 1
          - labels: '{alertname="MachinistBuildFailed", namespace="machinist", pool="interrupted"}'
            value: 1
          - labels: '{alertname="MachinistBuildBlocked", namespace="machinist", pool="blocked"}'
            value: 1

  - name: base updates
    interval: 1m
    input_series:
      - series: 'leader_election_master_status{namespace="machinist", service="machinist-metrics", instance="a"}'
        values: 1x400
      - series: 'machinist_base_update_available{namespace="machinist", service="machinist-metrics", instance="a", pool="behind"}'
        values: 1x400
      - series: 'machinist_base_update_waiting{namespace="machinist", service="machinist-metrics", instance="a", pool="behind"}'
        values: 0x400
      - series: 'machinist_base_update_available{namespace="machinist", service="machinist-metrics", instance="a", pool="waiting"}'
        values: 1x400
      - series: 'machinist_base_update_waiting{namespace="machinist", service="machinist-metrics", instance="a", pool="waiting"}'
        values: 1x400
      - series: 'machinist_base_update_available{namespace="machinist", service="machinist-metrics", instance="a", pool="updated"}'
        values: 1x120 0x280
      - series: 'machinist_base_check_failing{namespace="machinist", service="machinist-metrics", instance="a", pool="unreachable"}'
        values: 1x400
      - series: 'machinist_base_check_failing{namespace="machinist", service="machinist-metrics", instance="a", pool="recovered"}'
        values: 1x120 0x280
    promql_expr_test:
      - expr: *firing
        eval_time: 5h
        exp_samples: []
      - expr: *firing
        eval_time: 6h10m
        exp_samples:
          - labels: '{alertname="MachinistBaseOutdated", namespace="machinist", pool="behind"}'
            value: 1
          - labels: '{alertname="MachinistBaseNotChecked", namespace="machinist", pool="unreachable"}'
            value: 1

  - name: a degraded sink
    interval: 1m
    input_series:
      - series: 'leader_election_master_status{namespace="machinist", service="machinist-metrics", instance="a"}'
        values: 1x90
      - series: 'machinist_config_observer_degraded{namespace="machinist", service="machinist-metrics", instance="a", sink="configmap"}'
        values: 1x30
      - series: 'machinist_config_observer_degraded{namespace="machinist", service="machinist-metrics", instance="a", sink="resource"}'
        values: 0x30
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: []
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - labels: '{alertname="MachinistObserverDegraded", namespace="machinist", sink="configmap"}'
            value: 1

  - name: the webhook is down only when its last pod is
    interval: 1m
    input_series:
      - series: 'leader_election_master_status{namespace="machinist", service="machinist-metrics", instance="a"}'
        values: 1x90
      - series: 'up{namespace="machinist", service="clusterresourceoverride", instance="a"}'
        values: 0x20
      - series: 'up{namespace="machinist", service="clusterresourceoverride", instance="b"}'
        values: 1x9 0x10
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 13m
        exp_samples:
          - labels: '{alertname="MachinistWebhookDown", namespace="machinist"}'
            value: 1

  - name: webhook errors fire above one request in twenty
    interval: 1m
    input_series:
      - series: 'leader_election_master_status{namespace="machinist", service="machinist-metrics", instance="a"}'
        values: 1x90
      - series: 'controller_runtime_webhook_requests_total{namespace="machinist", service="clusterresourceoverride", instance="a", code="200"}'
        values: 0+100x60
      - series: 'controller_runtime_webhook_requests_total{namespace="machinist", service="clusterresourceoverride", instance="a", code="408"}'
        values: 0+1x20 30+10x39
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: []
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - labels: '{alertname="MachinistWebhookErrors", namespace="machinist"}'
            value: 1

  - name: a refusal is an error, although its status is 200
    interval: 1m
    input_series:
      - series: 'leader_election_master_status{namespace="machinist", service="machinist-metrics", instance="a"}'
        values: 1x90
      - series: 'controller_runtime_webhook_requests_total{namespace="machinist", service="clusterresourceoverride", instance="a", code="200"}'
        values: 0+100x20
      - series: 'controller_runtime_webhook_requests_total{namespace="machinist", service="clusterresourceoverride", instance="a", code="500"}'
        values: 0x20
      - series: 'machinist_webhook_reviews_total{namespace="machinist", service="clusterresourceoverride", instance="a", result="refused"}'
        values: 0+10x20
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - labels: '{alertname="MachinistWebhookErrors", namespace="machinist"}'
            value: 1

  - name: one pod that still serves an old certificate fires 14 days before its end
    interval: 1m
    input_series:
      - series: 'leader_election_master_status{namespace="machinist", service="machinist-metrics", instance="a"}'
        values: 1x90
      - series: 'machinist_webhook_certificate_expiration_timestamp_seconds{namespace="machinist", service="machinist-metrics", instance="a"}'
        values: 31536000x60
      - series: 'machinist_webhook_certificate_expiration_timestamp_seconds{namespace="machinist", service="clusterresourceoverride", instance="a"}'
        values: 1211400x60
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples: []
      - expr: *firing
        eval_time: 50m
        exp_samples:
          - labels: '{alertname="MachinistCertificateExpiring", namespace="machinist"}'
            value: 1
