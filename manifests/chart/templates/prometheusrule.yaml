{{- if .Values.metrics.prometheusRule.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "machinist.metadata" (list . "" .Values.metrics.prometheusRule.labels) | nindent 2 }}
spec:
  {{- $rules := include "machinist.queries" (list . "files/rules.yaml") }}
  {{- if not (include "machinist.rollout" .) }}
  {{- /* That group is the last. */}}
  {{- $rules = splitList "- name: machinist-rollout" $rules | first | trim }}
  {{- end }}
  {{- $rules | nindent 2 }}
{{- end }}
