{{- define "machinist.metricsIngress" -}}
- ports:
    - port: metrics
  {{- with .Values.networkPolicy.metricsFrom }}
  from:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "machinist.metadata" (list . "") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "machinist.managerSelector" . | nindent 6 }}
  policyTypes: [Ingress{{ if .Values.networkPolicy.egress }}, Egress{{ end }}]
  ingress:
    {{- include "machinist.metricsIngress" . | nindent 4 }}
    - ports:
        - port: health
  {{- with .Values.networkPolicy.egress }}
  egress:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- if (.Values.prune).enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "machinist.metadata" (list . "-prune") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "machinist.pruneSelector" . | nindent 6 }}
  policyTypes: [Ingress{{ if .Values.networkPolicy.egress }}, Egress{{ end }}]
  {{- with .Values.networkPolicy.egress }}
  egress:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- if .Values.resourceOverride.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "machinist.metadata" (list . "-webhook") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      clusterresourceoverride: "true"
  policyTypes: [Ingress]
  ingress:
    {{- include "machinist.metricsIngress" . | nindent 4 }}
    {{- /* No selector can name the API servers. A named port follows resourceOverride.port, pod by pod. */}}
    - ports:
        - port: https
        - port: health
{{- end }}
{{- end }}
