{{- if and .Values.build.enabled .Values.build.registriesConf }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "machinist.metadata" (list . "-registries-conf") | nindent 2 }}
data:
  registries.conf: {{ .Values.build.registriesConf | toJson }}
{{- end }}
