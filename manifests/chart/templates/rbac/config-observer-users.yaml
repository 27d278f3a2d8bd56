{{- if include "machinist.declaredObservers" . }}
{{- $name := include "machinist.clusterName" . }}
{{- $policy := printf "%s-observer-account" ($name | replace ":" ".") }}
# Not bound here. A namespace that binds it to the manager lets ConfigObservers use these accounts.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-observer-opt-in
  labels:
    {{- include "machinist.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [serviceaccounts]
    {{- /* An empty list would mean every account. */}}
    resourceNames: {{ .Values.configObserver.serviceAccountNames | default (list "config-observer") | toJson }}
    verbs: [get, impersonate]
{{- if dig "aggregateRoles" true .Values.configObserver }}
{{- include "machinist.aggregatedRoles" (list . "machinist.dev" "configobservers") }}
{{- end }}
---
# An observer shows its author what its account can read, so the author must already have that power.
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
        resources: [configobservers]
        operations: [CREATE, UPDATE]
  validations:
    - expression: >-
        (oldObject != null && oldObject.spec == object.spec) ||
        authorizer.group('').resource('serviceaccounts').namespace(request.namespace).name(object.spec.serviceAccountName).check('impersonate').allowed()
      messageExpression: >-
        'spec.serviceAccountName: you need the right to impersonate the ServiceAccount ' + object.spec.serviceAccountName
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
