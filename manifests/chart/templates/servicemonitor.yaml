{{- $metrics := .Values.metrics }}
{{- if $metrics.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "machinist.metadata" (list . "" $metrics.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "machinist.managerSelector" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ $metrics.serviceMonitor.interval }}
      {{- if $metrics.secure }}
      scheme: https
      {{- with $metrics.serviceMonitor.tokenSecret }}
      authorization:
        credentials:
          name: {{ quote . }}
          key: token
      {{- else }}
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      {{- end }}
      tlsConfig:
        {{- with $metrics.certificateSecret }}
        serverName: {{ include "machinist.fullname" $ }}-metrics.{{ $.Release.Namespace }}.svc
        ca:
          secret:
            name: {{ quote . }}
            key: ca.crt
        {{- else }}
        insecureSkipVerify: true
        {{- end }}
      {{- end }}
{{- if .Values.resourceOverride.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "machinist.metadata" (list . "-webhook" $metrics.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      operator.autoscaling.openshift.io/clusterresourceoverride: "true"
  endpoints:
    - port: metrics
      interval: {{ $metrics.serviceMonitor.interval }}
{{- end }}
{{- end }}
