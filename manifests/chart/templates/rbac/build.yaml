{{- define "machinist.rules.build.ClusterRole" }}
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
# Where admission checks owner references.
- apiGroups: [machineconfiguration.openshift.io]
  resources: [machineosconfigs/finalizers, machineosbuilds/finalizers]
  verbs: [update]
- apiGroups: [machinist.dev]
  resources: [machineospolicies]
  verbs: [get, list, watch]
- apiGroups: [machinist.dev]
  resources: [machineospolicies/status]
  verbs: [patch]
# For the annotation machinist/follows.
- apiGroups: [node.bootc.dev]
  resources: [bootcnodepools]
  verbs: [list, watch, patch]
- apiGroups: [""]
  resources: [nodes]
  verbs: [list, watch]
{{- end }}

{{- define "machinist.rules.build.Role" }}
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get, list, watch, create, delete]
# Pods are created only in dry runs, which show whether a Job's pod may be unconfined.
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch, create]
# To say why a Job's pod was refused.
- apiGroups: [""]
  resources: [events]
  verbs: [list]
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [secrets]
  verbs: [list, watch, create, patch, delete]
{{- end }}

{{- define "machinist.rules.scc" }}
- apiGroups: [security.openshift.io]
  resources: [securitycontextconstraints]
  resourceNames: [{{ .Release.Namespace }}.{{ include "machinist.fullname" . }}-build]
  verbs: [use]
{{- end }}

{{- if .Values.build.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "machinist.metadata" (list . "-build") | nindent 2 }}
automountServiceAccountToken: false
{{- with .Values.imagePullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- include "machinist.grantManager" (list . "build" "ClusterRole") }}
{{- include "machinist.grantManager" (list . "build" "Role") }}
{{- if .Values.build.openshift }}
{{- $rules := include "machinist.rules.scc" . }}
{{- include "machinist.grant" (dict "root" . "kind" "Role" "name" "build-jobs" "rules" $rules "account" "-build") }}
---
# No built-in SCC short of privileged allows both root and SETFCAP, which buildah needs.
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: {{ .Release.Namespace }}.{{ include "machinist.fullname" . }}-build
  labels:
    {{- include "machinist.labels" . | nindent 4 }}
priority: null
runAsUser: {type: RunAsAny}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
seLinuxContext: {type: MustRunAs}
allowedCapabilities: [SETFCAP]
defaultAddCapabilities: []
requiredDropCapabilities: [MKNOD]
volumes: [configMap, emptyDir, secret]
readOnlyRootFilesystem: false
allowPrivilegeEscalation: true
allowPrivilegedContainer: false
allowHostDirVolumePlugin: false
allowHostIPC: false
allowHostNetwork: false
allowHostPID: false
allowHostPorts: false
{{- end }}
{{- end }}
