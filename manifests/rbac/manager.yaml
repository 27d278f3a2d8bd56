# The rights that the manager needs, whichever controllers it runs. The other files in this folder
# add each controller's. Roles belong in the manager's namespace. The chart grants and binds the
# same rules, so apply these files only if you manage RBAC yourself.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: machinist}
rules:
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
kind: Role
metadata: {name: machinist}
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [machinist]
  verbs: [get, list, watch, patch]
