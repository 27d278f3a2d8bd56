# The chart's rollout.enabled, as a component: see docs/start/install.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - crds.yaml
  - rollout.yaml
patches:
  - target: {kind: Deployment, name: machinist}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --controllers=rollout
  # The manager must be able to return to a node that it has cordoned.
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: machinist, namespace: machinist}
      spec:
        template:
          spec:
            tolerations:
              - {key: node.kubernetes.io/unschedulable, operator: Exists, effect: NoSchedule}
  # For the agent's pods.
  - patch: |
      apiVersion: v1
      kind: Namespace
      metadata:
        name: machinist
        labels: {pod-security.kubernetes.io/enforce: privileged}
