# The rights that the render controller needs, besides those of manager.yaml.
# A test holds the chart to these rules.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: machinist-render}
rules:
- apiGroups: [machineconfiguration.openshift.io]
  resources: [machineconfigs]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [machineconfiguration.openshift.io]
  resources: [machineconfigpools]
  verbs: [list, watch, patch]
- apiGroups: [machineconfiguration.openshift.io]
  resources: [machineconfigs/status, machineconfigpools/status]
  verbs: [patch]
- apiGroups: [machineconfiguration.openshift.io]  # where owner references are enforced
  resources: [machineconfigpools/finalizers]
  verbs: [update]
- apiGroups: [machineconfiguration.openshift.io]  # even where a kind is not installed
  resources: [controllerconfigs, machineosbuilds, kubeletconfigs, containerruntimeconfigs]
  verbs: [list, watch]
- apiGroups: [""]  # only metadata is read
  resources: [nodes]
  verbs: [list, watch]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create, patch]
