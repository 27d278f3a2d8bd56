{{- if and .Values.resourceOverride.enabled .Values.resourceOverride.aggregateRoles }}
{{- include "machinist.aggregatedRoles" (list . "autoscaling.openshift.io" "resourceoverrides") }}
{{- end }}
