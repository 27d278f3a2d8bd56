{{- if and .Values.build.enabled .Values.build.registryCAs }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "machinist.metadata" (list . "-registry-cas") | nindent 2 }}
data:
  ca.crt: {{ .Values.build.registryCAs | toJson }}
{{- end }}
