{{- define "machinist.rules.agent" }}
- apiGroups: [machinist.dev]
  resources: [machineosnodes]
  verbs: [list, watch]
- apiGroups: [machinist.dev]
  resources: [machineosnodes/status]
  verbs: [patch]
{{- end }}

{{- define "machinist.rules.privileged" }}
- apiGroups: [security.openshift.io]
  resources: [securitycontextconstraints]
  resourceNames: [privileged]
  verbs: [use]
{{- end }}

{{- if include "machinist.rollout" . }}
{{- $policy := printf "%s-agent" (include "machinist.clusterName" . | replace ":" ".") }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "machinist.metadata" (list . "-agent") | nindent 2 }}
{{- $rules := include "machinist.rules.agent" . }}
{{- include "machinist.grant" (dict "root" . "kind" "ClusterRole" "name" "agent" "rules" $rules "account" "-agent") }}
{{- if .Values.rollout.openshift }}
{{- $rules := include "machinist.rules.privileged" . }}
{{- include "machinist.grant" (dict "root" . "kind" "Role" "name" "agent" "rules" $rules "account" "-agent") }}
{{- end }}
---
# RBAC cannot tell one agent from another. The API server puts a pod's node into the pod's token.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $policy }}
  labels:
    {{- include "machinist.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [machinist.dev]
        apiVersions: ["*"]
        resources: [machineosnodes, machineosnodes/status]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: is-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "machinist.fullname" . }}-agent'
  variables:
    - name: nodes
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
  validations:
    - expression: request.?subResource.orValue('') == 'status'
      message: an agent may write only the status of a MachineOSNode
      reason: Forbidden
    - expression: variables.nodes.size() == 1
      message: an agent needs the token of a pod on a node
      reason: Forbidden
    - expression: variables.nodes.all(node, node == request.name)
      message: an agent may write only the status of its own node
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $policy }}
  labels:
    {{- include "machinist.labels" . | nindent 4 }}
spec:
  policyName: {{ $policy }}
  validationActions: [Deny]
{{- end }}
