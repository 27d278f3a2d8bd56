{{- if .Values.metrics.prometheusRule.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "machinist.metadata" (list . "" .Values.metrics.prometheusRule.labels) | nindent 2 }}
spec:
  {{- include "machinist.queries" (list . "files/rules.yaml") | nindent 2 }}
{{- end }}
