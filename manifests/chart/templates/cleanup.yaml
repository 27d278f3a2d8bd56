{{- $rollout := include "machinist.rollout" . }}
{{- if or .Values.resourceOverride.enabled $rollout }}
# A webhook configuration that outlived its server would block the creation of pods.
{{- if $rollout }}
# A node in the middle of its update would stay cordoned.
{{- end }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "machinist.metadata" (list . "-cleanup") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 280
  template:
    metadata:
      labels:
        app.kubernetes.io/name: machinist
        app.kubernetes.io/component: cleanup
    spec:
      serviceAccountName: {{ include "machinist.fullname" . }}
      {{- include "machinist.hookPodSettings" . | nindent 6 }}
      containers:
        - name: cleanup
          {{- include "machinist.containerSettings" . | nindent 10 }}
          args:
            - cleanup
            - --manager-deployment={{ include "machinist.fullname" . }}
            {{- if $rollout }}
            - --controllers={{ include "machinist.controllers" . }}
            {{- end }}
{{- end }}

{{- if and .Release.IsUpgrade (not .Values.resourceOverride.enabled) }}
{{- /* Without the controller and this hook, nothing would renew or remove the webhook. */}}
{{- $role := printf "%s-resource-override" (include "machinist.clusterName" .) }}
{{- if lookup "rbac.authorization.k8s.io/v1" "Role" .Release.Namespace $role }}
{{- if lookup "admissionregistration.k8s.io/v1" "MutatingWebhookConfiguration" "" "clusterresourceoverrides.admission.autoscaling.openshift.io" }}
{{- fail "resourceOverride.enabled=false would leave its webhook with no operator. First run: kubectl delete clusterresourceoverride cluster" }}
{{- end }}
{{- end }}
{{- end }}

{{- if and .Release.IsUpgrade (not $rollout) (.Capabilities.APIVersions.Has "machinist.dev/v1alpha1/MachineOSNode") }}
{{- /* Only the controller and this hook give nodes back. */}}
{{- if lookup "apps/v1" "DaemonSet" .Release.Namespace (printf "%s-agent" (include "machinist.fullname" .)) }}
{{- if (lookup "machinist.dev/v1alpha1" "MachineOSNode" "" "").items }}
{{- fail "rollout.enabled=false could leave nodes cordoned. First remove spec.rollout from every MachineOSPolicy, and wait until `kubectl get machineosnodes` lists nothing" }}
{{- end }}
{{- end }}
{{- end }}
