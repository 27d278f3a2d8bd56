{{- define "machinist.rules.config-observer.ClusterRole" }}
- apiGroups: [operator.openshift.io]
  resources: [openshiftcontrollermanagers]
  resourceNames: [cluster]
  verbs: [list, watch, patch]
- apiGroups: [operator.openshift.io]
  resources: [openshiftcontrollermanagers/status]
  resourceNames: [cluster]
  verbs: [patch]
{{- if include "machinist.declaredObservers" . }}
- apiGroups: [machinist.dev]
  resources: [configobservers]
  verbs: [get, list, watch]
- apiGroups: [machinist.dev]
  resources: [configobservers/status]
  verbs: [patch]
{{- end }}
{{- if not .Values.configObserver.targetKubeconfig.secretName }}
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
# Used in one namespace, but a Role would need that namespace to exist.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [openshift-controller-manager-images]
  verbs: [list, watch]
{{- end }}
{{- end }}

{{- define "machinist.rules.config-observer.Role" }}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [openshift-controller-manager-config]
  verbs: [list, watch, patch]
- apiGroups: [apps]
  resources: [deployments]
  resourceNames: [openshift-controller-manager]
  verbs: [list, watch, patch]
{{- if include "machinist.declaredObservers" . }}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [machinist-checksum-key]
  verbs: [get, create, patch]
{{- end }}
{{- end }}

{{- if .Values.configObserver.enabled }}
{{- include "machinist.grantManager" (list . "config-observer" "ClusterRole") }}
{{- include "machinist.grantManager" (list . "config-observer" "Role") }}
{{- end }}
