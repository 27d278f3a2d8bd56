# The rights of the agent's own ServiceAccount. A test holds the chart to these rules.
# They reach every node's status, so also apply the admission policy in
# ../kustomize/rollout/rollout.yaml, which ties each agent to its own node.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: machinist-agent}
rules:
  - apiGroups: [machinist.dev]
    resources: [machineosnodes]
    verbs: [list, watch]
  - apiGroups: [machinist.dev]
    resources: [machineosnodes/status]
    verbs: [patch]
