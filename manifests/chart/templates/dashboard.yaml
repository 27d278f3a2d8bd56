{{- if .Values.metrics.dashboard.enabled }}
{{- $dashboard := include "machinist.queries" (list . "files/dashboard.json") | mustFromJson }}
{{- /* Grafana needs each release's dashboard to have a file, a title and a UID of its own. */}}
{{- $title := include "machinist.clusterName" . }}
{{- $uid := printf "machinist-%s" (sha256sum $title | trunc 8) }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "machinist.metadata" (list . "-dashboard" .Values.metrics.dashboard.labels) | nindent 2 }}
data:
  {{ $uid }}.json: {{ merge (dict "title" $title "uid" $uid) $dashboard | toRawJson | toJson }}
{{- end }}
