{{/*
A role and its binding. Takes a dict of:
  root, kind (Role or ClusterRole), name (a suffix), rules (YAML text);
  optionally account (a suffix of the ServiceAccount's name) and namespace.
*/}}
{{- define "machinist.grant" }}
{{- $name := printf "%s-%s" (include "machinist.clusterName" .root) .name }}
{{- range $kind := list .kind (print .kind "Binding") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- if eq $.kind "Role" }}
  namespace: {{ $.namespace | default $.root.Release.Namespace | quote }}
  {{- end }}
  labels:
    {{- include "machinist.labels" $.root | nindent 4 }}
{{- if eq $kind $.kind }}
rules:
  {{- $.rules | trim | nindent 2 }}
{{- else }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $.kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "machinist.fullname" $.root }}{{ $.account }}
    namespace: {{ $.root.Release.Namespace | quote }}
{{- end }}
{{- end }}
{{- end }}

{{/* Grants the manager the rules in the template machinist.rules.NAME.KIND. Takes the root, NAME and KIND. */}}
{{- define "machinist.grantManager" }}
{{- $root := index . 0 }}
{{- $name := index . 1 }}
{{- $kind := index . 2 }}
{{- $rules := include (printf "machinist.rules.%s.%s" $name $kind) $root }}
{{- include "machinist.grant" (dict "root" $root "kind" $kind "name" $name "rules" $rules) }}
{{- end }}

{{/* Adds a namespaced kind to the roles admin, edit and view. Takes the root, its group and its plural. */}}
{{- define "machinist.aggregatedRoles" }}
{{- $root := index . 0 }}
{{- $group := index . 1 }}
{{- $resource := index . 2 }}
{{- range $name, $roles := dict "admin-edit" (list "admin" "edit") "view" (list "view") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "machinist.clusterName" $root }}-{{ $resource }}-{{ $name }}
  labels:
    {{- include "machinist.labels" $root | nindent 4 }}
    {{- range $roles }}
    rbac.authorization.k8s.io/aggregate-to-{{ . }}: "true"
    {{- end }}
rules:
  - apiGroups: [{{ $group }}]
    resources: [{{ $resource }}]
    verbs: [get, list, watch{{ if ne $name "view" }}, create, update, patch, delete, deletecollection{{ end }}]
{{- end }}
{{- end }}
