{{- define "machinist.rules.manager.ClusterRole" }}
# A kind's controller starts when its CRD appears.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [list, watch]
# A controller is idle while the program that it replaces holds its Lease.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [machine-config-controller, machine-os-builder, openshift-controller-manager-operator-lock]
  verbs: [list, watch]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create, patch]
{{- if .Values.metrics.secure }}
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
{{- end }}
{{- end }}

{{- define "machinist.rules.manager.Role" }}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ .Values.leaseName | quote }}]
  verbs: [get, list, watch, patch]
{{- end -}}

apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "machinist.metadata" (list . "") | nindent 2 }}
{{- include "machinist.grantManager" (list . "manager" "ClusterRole") }}
{{- include "machinist.grantManager" (list . "manager" "Role") }}
