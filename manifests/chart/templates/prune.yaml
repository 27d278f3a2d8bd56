{{- define "machinist.pruneSelector" -}}
app.kubernetes.io/name: machinist
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: prune
{{- end }}

{{- if (.Values.prune).enabled }}
{{- if not .Values.build.enabled }}
{{- fail "prune.enabled needs build.enabled, whose registry settings it uses." }}
{{- end }}
{{- $volumes := pick (include "machinist.volumes" . | fromYaml) "registry-cas" }}
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- /* A CronJob's name has at most 52 characters. */}}
  name: {{ include "machinist.fullname" . | trunc 46 | trimSuffix "-" }}-prune
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "machinist.labels" . | nindent 4 }}
spec:
  schedule: {{ .Values.prune.schedule | quote }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      # A Job that hung would hold up every later one. The next run finishes what this one began.
      activeDeadlineSeconds: 7200
      template:
        metadata:
          labels:
            {{- include "machinist.pruneSelector" . | nindent 12 }}
        spec:
          serviceAccountName: {{ include "machinist.fullname" . }}-prune
          {{- include "machinist.hookPodSettings" . | nindent 10 }}
          containers:
            - name: prune
              {{- include "machinist.containerSettings" . | nindent 14 }}
              args:
                - prune
                - --namespace={{ .Release.Namespace }}
                - --keep={{ .Values.prune.keep | int }}
                - --older-than={{ .Values.prune.olderThan }}
                {{- if .Values.prune.delete }}
                - --delete
                {{- end }}
                {{- range .Values.build.insecureRegistries }}
                - {{ printf "--insecure-registry=%s" . | quote }}
                {{- end }}
                {{- if $volumes }}
                - --ca-file=/etc/machinist/registry-cas/ca.crt
                {{- end }}
                {{- range .Values.prune.extraArgs }}
                - {{ quote . }}
                {{- end }}
              {{- include "machinist.environment" (list . list .Values.extraEnv) | nindent 14 }}
          {{- include "machinist.mounts" (list . $volumes) | replace "\n" "\n    " }}
{{- end }}
