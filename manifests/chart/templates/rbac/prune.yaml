{{- define "machinist.rules.prune.ClusterRole" }}
# Every kind that can name an image.
- apiGroups: [machineconfiguration.openshift.io]
  resources: [machineconfigs, machineconfigpools, controllerconfigs, machineosconfigs, machineosbuilds]
  verbs: [list]
- apiGroups: [machinist.dev]
  resources: [machineospolicies, machineosnodes]
  verbs: [list]
- apiGroups: [node.bootc.dev]
  resources: [bootcnodepools, bootcnodes]
  verbs: [list]
- apiGroups: [""]
  resources: [nodes]
  verbs: [list]
{{- if .Values.build.openshift }}
- apiGroups: [image.openshift.io]
  resources: [imagestreamtags]
  verbs: [delete]
{{- end }}
{{- end }}

{{- define "machinist.rules.prune.Role" }}
# The push Secrets, whose names only the MachineOSConfigs know.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get]
{{- end }}

{{- define "machinist.rules.internalRegistry" }}
- apiGroups: [route.openshift.io]
  resources: [routes]
  verbs: [list]
- apiGroups: [""]
  resources: [services]
  verbs: [list]
{{- end }}

{{- if (.Values.prune).enabled }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "machinist.metadata" (list . "-prune") | nindent 2 }}
{{- range $kind := list "ClusterRole" "Role" }}
{{- $rules := include (printf "machinist.rules.prune.%s" $kind) $ }}
{{- include "machinist.grant" (dict "root" $ "kind" $kind "name" "prune" "rules" $rules "account" "-prune") }}
{{- end }}
{{- if .Values.build.openshift }}
{{- $rules := include "machinist.rules.internalRegistry" . }}
{{- include "machinist.grant" (dict "root" . "kind" "Role" "name" "internal-registry" "rules" $rules "account" "-prune" "namespace" "openshift-image-registry") }}
{{- end }}
{{- end }}
