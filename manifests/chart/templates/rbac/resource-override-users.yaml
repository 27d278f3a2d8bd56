{{- if and .Values.resourceOverride.enabled .Values.resourceOverride.aggregateRoles }}
{{- range $name, $roles := dict "admin-edit" (list "admin" "edit") "view" (list "view") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "machinist.clusterName" $ }}-resourceoverrides-{{ $name }}
  labels:
    {{- include "machinist.labels" $ | nindent 4 }}
    {{- range $roles }}
    rbac.authorization.k8s.io/aggregate-to-{{ . }}: "true"
    {{- end }}
rules:
  - apiGroups: [autoscaling.openshift.io]
    resources: [resourceoverrides]
    verbs: [get, list, watch{{ if ne $name "view" }}, create, update, patch, delete, deletecollection{{ end }}]
{{- end }}
{{- end }}
