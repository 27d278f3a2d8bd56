{{- if .Values.metrics.dashboard.enabled }}
{{- $dashboard := include "machinist.queries" (list . "files/dashboard.json") | mustFromJson }}
{{- if not (include "machinist.rollout" .) }}
{{- $panels := list }}
{{- range $dashboard.panels }}
{{- /* The panels of rollouts have the IDs from 100. */}}
{{- if lt (int .id) 100 }}
{{- $panels = append $panels . }}
{{- end }}
{{- end }}
{{- $_ := set $dashboard "panels" $panels }}
{{- end }}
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
