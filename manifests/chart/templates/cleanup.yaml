{{- if .Values.resourceOverride.enabled }}
# A webhook configuration that outlived its server would block the creation of pods.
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
{{- else if .Release.IsUpgrade }}
{{- /* Without the controller and this hook, nothing would renew or remove the webhook. */}}
{{- $role := printf "%s-resource-override" (include "machinist.clusterName" .) }}
{{- if lookup "rbac.authorization.k8s.io/v1" "Role" .Release.Namespace $role }}
{{- if lookup "admissionregistration.k8s.io/v1" "MutatingWebhookConfiguration" "" "clusterresourceoverrides.admission.autoscaling.openshift.io" }}
{{- fail "resourceOverride.enabled=false would leave its webhook with no operator. First run: kubectl delete clusterresourceoverride cluster" }}
{{- end }}
{{- end }}
{{- end }}
