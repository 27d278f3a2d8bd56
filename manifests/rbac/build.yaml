# The rights that the build controller needs, besides those of manager.yaml.
# A test holds the chart to these rules.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: machinist-build}
rules:
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [machineconfigs, machineconfigpools, controllerconfigs]
    verbs: [get, list, watch]
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [machineosconfigs]
    verbs: [get, list, watch, patch]
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [machineosbuilds]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [machineosconfigs/status, machineosbuilds/status, machineconfigpools/status]
    verbs: [patch]
  - apiGroups: [machineconfiguration.openshift.io]   # where admission checks owner references
    resources: [machineosconfigs/finalizers, machineosbuilds/finalizers]
    verbs: [update]
  - apiGroups: [machinist.dev]
    resources: [machineospolicies]
    verbs: [get, list, watch]
  - apiGroups: [machinist.dev]
    resources: [machineospolicies/status]
    verbs: [patch]
  - apiGroups: [node.bootc.dev]
    resources: [bootcnodepools]
    verbs: [list, watch, patch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [machine-config-controller, machine-os-builder, openshift-controller-manager-operator-lock]
    verbs: [list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role                                           # in the manager's namespace
metadata: {name: machinist-build}
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [""]   # pods are created only in dry runs
    resources: [pods]
    verbs: [list, watch, create]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch, create, patch, delete]
