{{- define "machinist.rules.render.ClusterRole" }}
- apiGroups: [machineconfiguration.openshift.io]
  resources: [machineconfigs]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [machineconfiguration.openshift.io]
  resources: [machineconfigpools]
  verbs: [list, watch, patch]
- apiGroups: [machineconfiguration.openshift.io]
  resources: [machineconfigs/status, machineconfigpools/status]
  verbs: [patch]
# Where admission checks owner references.
- apiGroups: [machineconfiguration.openshift.io]
  resources: [machineconfigpools/finalizers]
  verbs: [update]
- apiGroups: [machineconfiguration.openshift.io]
  resources: [controllerconfigs, machineosbuilds, kubeletconfigs, containerruntimeconfigs]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [nodes]
  verbs: [list, watch]
{{- end }}

{{- if .Values.render.enabled }}
{{- include "machinist.grantManager" (list . "render" "ClusterRole") }}
{{- end }}
