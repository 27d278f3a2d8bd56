{{/* Short enough for a suffix within a Service's 63 characters. */}}
{{- define "machinist.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-machinist" .Release.Name) (contains "machinist" .Release.Name) }}
{{- /* A Service's name must start with a letter, and hold no dot. */}}
{{- $name = regexReplaceAll "^([0-9])" $name "m${1}" | replace "." "-" }}
{{- .Values.fullnameOverride | default $name | trunc 50 | trimSuffix "-" }}
{{- end }}

{{/* Tells apart releases of one name in two namespaces, as cluster-scoped objects must. */}}
{{- define "machinist.clusterName" -}}
{{- list .Release.Namespace (include "machinist.fullname" .) | uniq | join ":" }}
{{- end }}

{{- define "machinist.labels" -}}
app.kubernetes.io/name: machinist
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | replace "+" "_" | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: machinist-{{ .Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "machinist.managerSelector" -}}
app.kubernetes.io/name: machinist
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: manager
{{- end }}

{{/* The metadata of a namespaced object. Takes the root, a suffix of the name, and optionally labels. */}}
{{- define "machinist.metadata" -}}
{{- $root := index . 0 -}}
name: {{ include "machinist.fullname" $root }}{{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- merge (include "machinist.labels" $root | fromYaml) (slice . 2 | first | default dict) | toYaml | nindent 2 }}
{{- end }}

{{/* A string or a number as it was written. Go would print a large number with an exponent. */}}
{{- define "machinist.text" -}}
{{- toJson . | trimAll "\"" }}
{{- end }}

{{- define "machinist.image" -}}
{{- $image := .Values.image }}
{{- if $image.digest }}
{{- $image.repository }}@{{ $image.digest }}
{{- else }}
{{- $image.repository }}:{{ include "machinist.text" ($image.tag | default .Chart.AppVersion) }}
{{- end }}
{{- end }}

{{/* What the chart's pods share, but for the agent's. */}}
{{- define "machinist.podSettings" -}}
enableServiceLinks: false
{{- $settings := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
{{- if include "machinist.rollout" . }}
{{- /* Only the manager and the cleanup hook uncordon a node, and it may be the only one that can run them. */}}
{{- $cordon := dict "key" "node.kubernetes.io/unschedulable" "operator" "Exists" "effect" "NoSchedule" }}
{{- $_ := set $settings "tolerations" (append (.Values.tolerations | default list) $cordon) }}
{{- end }}
{{- range $field, $value := $settings }}
{{- with $value }}
{{ dict $field . | toYaml }}
{{- end }}
{{- end }}
securityContext:
  {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- end }}

{{/* Anti-affinity to the manager could leave these pods no node, so they take only nodeAffinity. */}}
{{- define "machinist.hookPodSettings" -}}
{{ include "machinist.podSettings" . }}
restartPolicy: Never
{{- with (.Values.affinity).nodeAffinity }}
affinity:
  nodeAffinity:
    {{- toYaml . | nindent 4 }}
{{- end }}
{{- end }}

{{- define "machinist.containerSettings" -}}
image: {{ include "machinist.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
resources:
  {{- toYaml .Values.resources | nindent 2 }}
securityContext:
  {{- toYaml .Values.securityContext | nindent 2 }}
{{- end }}

{{/* For a container that reaches registries. Takes the root, and the variables before and after the proxy's. */}}
{{- define "machinist.environment" -}}
{{- $values := (index . 0).Values }}
{{- $env := index . 1 }}
{{- range $name, $key := dict "HTTP_PROXY" "httpProxy" "HTTPS_PROXY" "httpsProxy" "NO_PROXY" "noProxy" }}
{{- with get $values.proxy $key }}
{{- /* The kubelet would expand $(NAME), and take $$ for $. */}}
{{- $env = append $env (dict "name" $name "value" (replace "$" "$$" .)) }}
{{- end }}
{{- end -}}
env:
  {{- concat $env (index . 2 | default list) | default list | toYaml | nindent 2 }}
{{- with $values.proxy.secretName }}
envFrom:
  - secretRef:
      name: {{ quote . }}
{{- end }}
{{- end }}

{{/*
Ends a pod's one container with its mounts, and adds the pod's volumes, indented for a Deployment.
Takes the root, and volumes by their folder in /etc/machinist.
*/}}
{{- define "machinist.mounts" }}
      {{- $values := (index . 0).Values }}
      {{- $volumes := index . 1 }}
      {{- if or $volumes $values.extraVolumes }}
          volumeMounts:
            {{- range $name, $_ := $volumes }}
            - name: {{ $name }}
              mountPath: /etc/machinist/{{ $name }}
              readOnly: true
            {{- end }}
            {{- with $values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- range $name, $source := $volumes }}
        - name: {{ $name }}
          {{- toYaml $source | nindent 10 }}
        {{- end }}
        {{- with $values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- end }}
{{- end }}

{{/* A file of queries, which are written for the release machinist in the namespace machinist. */}}
{{- define "machinist.queries" -}}
{{- $root := index . 0 }}
{{- $root.Files.Get (index . 1)
  | replace "namespace='machinist'" (printf "namespace='%s'" $root.Release.Namespace)
  | replace "machinist-metrics" (printf "%s-metrics" (include "machinist.fullname" $root))
  | trim }}
{{- end }}
