apiVersion: v1
kind: Pod
metadata:
  {{- include "machinist.metadata" (list . "-test") | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  serviceAccountName: {{ include "machinist.fullname" . }}
  {{- include "machinist.hookPodSettings" . | nindent 2 }}
  containers:
    - name: status
      {{- include "machinist.containerSettings" . | nindent 6 }}
      args:
        - status
        - --check
        - --controllers={{ include "machinist.controllers" . }}
        - --namespace={{ .Release.Namespace }}
        - --leader-elect-resource-name={{ .Values.leaseName }}
