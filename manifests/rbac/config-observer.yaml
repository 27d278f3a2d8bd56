# The rights that the config-observer controller needs, besides those of manager.yaml.
# A test holds the chart to these rules.
#
# All are needed even where a kind is not served, because the API server checks rights first.
---
# In the cluster of the sources. With --target-kubeconfig, that is all it needs there.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: machinist-observer-sources}
rules:
- apiGroups: [config.openshift.io]
  resources: [apiservers, builds, featuregates, images, networks]
  resourceNames: [cluster]
  verbs: [list, watch]
- apiGroups: [config.openshift.io]
  resources: [clusterversions]
  resourceNames: [version]
  verbs: [list, watch]
- apiGroups: [config.openshift.io]
  resources: [clusteroperators]
  resourceNames: [image-registry]
  verbs: [list, watch]
# Used only in openshift-controller-manager-operator, but a Role would need that namespace to exist.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [openshift-controller-manager-images]
  verbs: [list, watch]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [list, watch]
---
# In the manager's cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: machinist-observer-resource-sink}
rules:
- apiGroups: [operator.openshift.io]
  resources: [openshiftcontrollermanagers]
  resourceNames: [cluster]
  verbs: [list, watch, patch]
- apiGroups: [operator.openshift.io]
  resources: [openshiftcontrollermanagers/status]
  resourceNames: [cluster]
  verbs: [patch]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [list, watch]
# To stay idle while OpenShift's own operator holds its Lease.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [openshift-controller-manager-operator-lock]
  verbs: [list, watch]
# Used only in the namespace default, where events about cluster-scoped objects go.
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create, patch]
---
# In the manager's namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: machinist-observer-configmap-sink}
rules:
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [openshift-controller-manager-config]
  verbs: [list, watch, patch]
- apiGroups: [apps]
  resources: [deployments]
  resourceNames: [openshift-controller-manager]
  verbs: [list, watch, patch]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create, patch]
---
# For ConfigObserver resources, in the manager's cluster. The right to impersonate their
# ServiceAccounts comes from each namespace: see docs/reference/config-observer.md.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: machinist-observer-declared}
rules:
- apiGroups: [machinist.dev]
  resources: [configobservers]
  verbs: [get, list, watch]
- apiGroups: [machinist.dev]
  resources: [configobservers/status]
  verbs: [patch]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create, patch]
---
# For ConfigObserver resources, in the manager's namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: machinist-observer-checksum-key}
rules:
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [machinist-checksum-key]
  verbs: [get, create, patch]
