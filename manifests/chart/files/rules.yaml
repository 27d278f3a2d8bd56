groups:
  - name: machinist
    rules:
      - alert: MachinistNoLeader
        expr: |
          max by (namespace, service) (leader_election_master_status{namespace='machinist', service='machinist-metrics'}) == 0
          or absent(leader_election_master_status{namespace='machinist', service='machinist-metrics'})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No machinist replica leads, so nothing is reconciled.
          description: Look at the pods of the manager in {{ $labels.namespace }}, and at whether Prometheus can scrape them.

      # Retries are up to 1000 s apart, so the window is longer than that. One error outlasts neither.
      - alert: MachinistReconcilesFailing
        expr: |
          sum by (namespace, controller) (increase(controller_runtime_reconcile_errors_total{namespace='machinist', service='machinist-metrics'}[20m])) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: The controller {{ $labels.controller }} keeps failing.
          description: The leader's log has the object and the cause, in lines that say "sync failed".

      # A standby fills its queues and runs no workers, so only the leader counts. A controller that
      # has never synced waits for a kind that this cluster does not serve.
      - alert: MachinistQueueStuck
        expr: |
          max by (namespace, controller) (
            (
              workqueue_longest_running_processor_seconds{namespace='machinist', service='machinist-metrics'} > 300
              or
              workqueue_depth{namespace='machinist', service='machinist-metrics'} > 0
              and on (instance, controller) workqueue_work_duration_seconds_count{namespace='machinist', service='machinist-metrics'} > 0
              and on (instance, controller) increase(workqueue_work_duration_seconds_count{namespace='machinist', service='machinist-metrics'}[5m]) == 0
            )
            and on (instance) leader_election_master_status{namespace='machinist', service='machinist-metrics'} == 1
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The queue of the controller {{ $labels.controller }} does not move.
          description: Look in the leader's log for "cannot list or watch". Deleting the leader's pod hands over to a standby.

      - alert: MachinistRenderDegraded
        expr: |
          max by (namespace, pool) (machinist_render_degraded{namespace='machinist', service='machinist-metrics'}) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The pool {{ $labels.pool }} cannot be rendered, and keeps its last good configuration.
          description: Its condition RenderDegraded names the MachineConfig and the field at fault.

      - alert: MachinistBuildFailed
        expr: |
          max by (namespace, pool) (ocl_build_state{namespace='machinist', service='machinist-metrics', state=~'failed|interrupted'}) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The current build of the pool {{ $labels.pool }} gave no image, and will not be retried.
          description: The condition Ready of the MachineOSConfig {{ $labels.pool }} has the cause.

      - alert: MachinistBuildBlocked
        expr: |
          max by (namespace, pool) (machinist_build_degraded{namespace='machinist', service='machinist-metrics'}) == 1
          unless on (pool) ocl_build_state{namespace='machinist', service='machinist-metrics', state=~'failed|interrupted'}
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The build of the pool {{ $labels.pool }} waits for a Secret, a registry or a pod.
          description: The condition Ready of the MachineOSConfig {{ $labels.pool }} has the cause.

      - alert: MachinistBaseOutdated
        expr: |
          max by (namespace, pool) (machinist_base_update_available{namespace='machinist', service='machinist-metrics'}) == 1
          unless on (pool) machinist_base_update_waiting{namespace='machinist', service='machinist-metrics'} == 1
        for: 6h
        labels:
          severity: warning
        annotations:
          summary: The pool {{ $labels.pool }} is built on an older base image than its tag names.
          description: The condition BaseUpdateAvailable of the MachineOSConfig {{ $labels.pool }} says more.

      - alert: MachinistBaseNotChecked
        expr: |
          max by (namespace, pool) (machinist_base_check_failing{namespace='machinist', service='machinist-metrics'}) == 1
        for: 6h
        labels:
          severity: warning
        annotations:
          summary: An update of the base image of the pool {{ $labels.pool }} would go unnoticed.
          description: The requests for the base's tag fail. The leader's log has the cause.

      - alert: MachinistObserverDegraded
        expr: |
          max by (namespace, sink) (machinist_config_observer_degraded{namespace='machinist', service='machinist-metrics'}) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The observer's {{ $labels.sink }} sink is not up to date.
          description: machinist status shows the source or the write at fault. If it shows none, the log says which source is out of reach.

      - alert: MachinistWebhookDown
        expr: |
          max by (namespace) (up{namespace='machinist', service='clusterresourceoverride'}) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No pod of the resource-override webhook answers, so opted-in namespaces cannot create pods.
          description: Look at the pods labelled clusterresourceoverride=true in {{ $labels.namespace }}.

      - alert: MachinistWebhookErrors
        expr: |
          sum by (namespace) (
            rate(controller_runtime_webhook_requests_total{namespace='machinist', service='clusterresourceoverride', code!='200'}[5m])
            or
            rate(machinist_webhook_reviews_total{namespace='machinist', service='clusterresourceoverride', result='refused'}[5m])
          )
          / sum by (namespace) (rate(controller_runtime_webhook_requests_total{namespace='machinist', service='clusterresourceoverride'}[5m]))
          > 0.05
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: The resource-override webhook fails or refuses {{ $value | humanizePercentage }} of new pods.
          description: Look at the logs of the pods labelled clusterresourceoverride=true in {{ $labels.namespace }}.

      - alert: MachinistCertificateExpiring
        expr: |
          min by (namespace) (machinist_webhook_certificate_expiration_timestamp_seconds{namespace='machinist', service=~'machinist-metrics|clusterresourceoverride'})
          - time() < 14 * 86400
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The webhook's certificate expires within 14 days. After that, opted-in namespaces cannot create pods.
          description: The condition InstallReadinessFailure of the ClusterResourceOverride says why it was not replaced.

  - name: machinist-rollout
    rules:
      - alert: MachinistRolloutHalted
        expr: |
          max by (namespace, pool) (machinist_rollout_halted{namespace='machinist', service='machinist-metrics'}) == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: An image failed on a node of the pool {{ $labels.pool }}, so its rollout has halted.
          description: The pool's condition Stalled has the cause. machinist status --nodes shows which nodes are back on the last good image.

      - alert: MachinistNodeUpdateFailed
        expr: |
          max by (namespace, pool) (machinist_rollout_nodes{namespace='machinist', service='machinist-metrics', state='degraded'}) > 0
          unless on (pool) machinist_rollout_halted{namespace='machinist', service='machinist-metrics'} == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} nodes of the pool {{ $labels.pool }} cannot be updated."
          description: kubectl get machineosnodes has the cause for each.

      - alert: MachinistDrainBlocked
        expr: |
          max by (namespace, pool) (machinist_rollout_blocked_drains{namespace='machinist', service='machinist-metrics'}) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: A pod keeps a node of the pool {{ $labels.pool }} from being drained.
          description: kubectl get machineosnodes names the pod and its PodDisruptionBudget.

      # This catches every wait that has no alert of its own, such as one for an agent.
      - alert: MachinistRolloutStuck
        expr: |
          max by (namespace, pool) (machinist_rollout_nodes{namespace='machinist', service='machinist-metrics', state=~'pending|updating'}) > 0
          unless on (pool) machinist_rollout_waiting{namespace='machinist', service='machinist-metrics'} == 1
          unless on (pool) machinist_rollout_halted{namespace='machinist', service='machinist-metrics'} == 1
          unless on (pool) increase(machinist_rollout_node_updates_total{namespace='machinist', service='machinist-metrics', result='updated'}[10m]) > 0
        for: 3h
        labels:
          severity: warning
        annotations:
          summary: No node of the pool {{ $labels.pool }} has finished its update for 3 hours.
          description: kubectl get machineosnodes shows what each node waits for.

      - alert: MachinistNodesLeftAlone
        expr: |
          max by (namespace, pool) (machinist_rollout_nodes{namespace='machinist', service='machinist-metrics', state='left_alone'}) > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: The pool {{ $labels.pool }} selects {{ $value }} nodes that machinist does not update.
          description: The pool's condition NodesLeftAlone says why.

      - alert: MachinistNodesDrifted
        expr: |
          max by (namespace, pool) (machinist_rollout_drifted_nodes{namespace='machinist', service='machinist-metrics'}) > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: On {{ $value }} nodes of the pool {{ $labels.pool }}, a configured file or unit differs from the image.
          description: machinist status --nodes lists the differences.

      - alert: MachinistNodeSecretsNotWritten
        expr: |
          max by (namespace, pool) (machinist_rollout_secret_problem_nodes{namespace='machinist', service='machinist-metrics'}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: On {{ $value }} nodes of the pool {{ $labels.pool }}, a Secret's file is missing or out of date.
          description: machinist status --nodes names the Secret and the cause.
