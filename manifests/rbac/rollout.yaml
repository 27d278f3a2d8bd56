# The rights that the rollout controller needs, besides those of manager.yaml, render.yaml and
# build.yaml. A test holds the chart to these rules.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: machinist-rollout}
rules:
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch, patch]
- apiGroups: [""]  # one node's at a time
  resources: [pods]
  verbs: [list]
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list, watch]
- apiGroups: [machinist.dev]
  resources: [machineosnodes]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [machinist.dev]
  resources: [machineospolicies]
  verbs: [get, list, watch]
- apiGroups: [machineconfiguration.openshift.io]
  resources: [machineconfigpools]
  verbs: [get, list, watch, patch]
- apiGroups: [machineconfiguration.openshift.io]
  resources: [machineconfigpools/status]
  verbs: [patch]
- apiGroups: [machineconfiguration.openshift.io]
  resources: [machineosconfigs, machineosbuilds]
  verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role  # in the manager's namespace
metadata: {name: machinist-rollout}
rules:
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, create, patch, delete]
- apiGroups: [""]
  resources: [secrets]
  verbs: [list, watch]
- apiGroups: [""]  # for `machinist cleanup`, which first stops the manager
  resources: [pods]
  verbs: [list]
- apiGroups: [apps]
  resources: [deployments/scale]
  resourceNames: [machinist]
  verbs: [patch]
