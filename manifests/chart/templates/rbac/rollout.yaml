{{- define "machinist.rules.rollout.ClusterRole" }}
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch, patch]
# One node's at a time.
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list, watch]
- apiGroups: [machinist.dev]
  resources: [machineosnodes]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [machinist.dev]
  resources: [machineospolicies]
  verbs: [get, list, watch]
- apiGroups: [machineconfiguration.openshift.io]
  resources: [machineconfigpools]
  verbs: [get, list, watch, patch]
- apiGroups: [machineconfiguration.openshift.io]
  resources: [machineconfigpools/status]
  verbs: [patch]
- apiGroups: [machineconfiguration.openshift.io]
  resources: [machineosconfigs, machineosbuilds]
  verbs: [get, list, watch]
{{- end }}

{{- define "machinist.rules.rollout.Role" }}
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, create, patch, delete]
- apiGroups: [""]
  resources: [secrets]
  verbs: [list, watch]
# For `machinist cleanup`, which first stops the manager.
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
- apiGroups: [apps]
  resources: [deployments/scale]
  resourceNames: [{{ include "machinist.fullname" . }}]
  verbs: [patch]
{{- end }}

{{- if include "machinist.rollout" . }}
{{- include "machinist.grantManager" (list . "rollout" "ClusterRole") }}
{{- include "machinist.grantManager" (list . "rollout" "Role") }}
{{- end }}
