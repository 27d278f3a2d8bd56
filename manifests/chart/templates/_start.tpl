{{/* The controllers that are switched on, as --controllers takes them. */}}
{{- define "machinist.controllers" -}}
{{- $names := list }}
{{- range list "render" "build" "resourceOverride" "configObserver" }}
{{- if (get $.Values .).enabled }}
{{- $names = append $names (kebabcase .) }}
{{- end }}
{{- end }}
{{- if include "machinist.rollout" . }}
{{- if not (and .Values.render.enabled .Values.build.enabled) }}
{{- fail "rollout.enabled needs render.enabled and build.enabled." }}
{{- end }}
{{- $names = append $names "rollout" }}
{{- end }}
{{- join "," $names | required "Every controller is switched off: enable render, build, resourceOverride or configObserver." }}
{{- end }}

{{/* Not empty if the release updates nodes. An upgrade with --reuse-values leaves `rollout` unset. */}}
{{- define "machinist.rollout" -}}
{{- if (.Values.rollout).enabled }}true{{ end }}
{{- end }}

{{/* Not empty if the webhook's pods use the host network. */}}
{{- define "machinist.webhookOnHost" -}}
{{- with .Values.resourceOverride }}
{{- if or .hostNetwork (eq .operandKind "daemonset") }}true{{ end }}
{{- end }}
{{- end }}

{{/* Not empty if the release serves ConfigObservers. An upgrade with --reuse-values leaves `declared` unset. */}}
{{- define "machinist.declaredObservers" -}}
{{- with .Values.configObserver }}
{{- if and .enabled (dig "declared" true .) (not .targetKubeconfig.secretName) }}true{{ end }}
{{- end }}
{{- end }}

{{- define "machinist.quantities" -}}
{{- $pairs := list }}
{{- range $name, $quantity := . }}
{{- $pairs = append $pairs (printf "%s=%s" $name (include "machinist.text" $quantity)) }}
{{- end }}
{{- join "," $pairs }}
{{- end }}

{{/* The flags of `machinist start`, as a map. An empty one is left out. */}}
{{- define "machinist.flags" -}}
controllers: {{ include "machinist.controllers" . }}
leader-elect-resource-name: {{ .Values.leaseName | quote }}
metrics-listen-address: ":8797"
health-listen-address: ":8798"
v: {{ .Values.log.verbosity | int | quote }}
log-format: {{ .Values.log.format }}
{{- if .Values.metrics.secure }}
metrics-secure: true
{{- if .Values.metrics.certificateSecret }}
metrics-cert-dir: /etc/machinist/metrics
{{- end }}
{{- end }}
{{- if .Values.render.enabled }}
base-image: {{ .Values.render.baseImage | toJson }}
{{- end }}
{{- with .Values.build }}
{{- if .enabled }}
builder-image: {{ .builderImage | toJson }}
insecure-registry: {{ .insecureRegistries | toJson }}
{{- if .registryCAs }}
registry-ca-file: /etc/machinist/registry-cas/ca.crt
{{- end }}
{{- if .registriesConf }}
registries-conf: /etc/machinist/registries-conf/registries.conf
{{- end }}
build-service-account: {{ include "machinist.fullname" $ }}-build
build-history-limit: {{ .historyLimit | int | quote }}
build-deadline: {{ .deadline }}
build-requests: {{ include "machinist.quantities" (.resources).requests | quote }}
build-limits: {{ include "machinist.quantities" (.resources).limits | quote }}
{{- with .securityContext }}
build-security-context: {{ toJson . | toJson }}
{{- end }}
build-node-selector:
  {{- range $key, $value := .nodeSelector }}
  - {{ printf "%s=%s" $key $value | toJson }}
  {{- end }}
build-toleration:
  {{- range .tolerations }}
  - {{ toJson . | toJson }}
  {{- end }}
reuse-image-for-file-changes: {{ .reuseImageForFileChanges | toJson }}
{{- end }}
{{- end }}
{{- if .Values.resourceOverride.enabled }}
operand-kind: {{ .Values.resourceOverride.operandKind }}
{{- with .Values.resourceOverride.port }}
{{- if and (eq (int .) 10250) (include "machinist.webhookOnHost" $) }}
{{- fail "resourceOverride.port: the kubelet has the port 10250 of the host network" }}
{{- end }}
operand-port: {{ int . | quote }}
{{- end }}
{{- if .Values.resourceOverride.hostNetwork }}
operand-host-network: true
{{- end }}
operand-priority-class: {{ .Values.priorityClassName | toJson }}
operand-image-pull-policy: {{ .Values.image.pullPolicy }}
operand-image-pull-secret:
  {{- range .Values.imagePullSecrets }}
  - {{ .name | quote }}
  {{- end }}
{{- end }}
{{- if and .Values.configObserver.enabled (not (include "machinist.declaredObservers" .)) }}
declared-observers: "false"
{{- end }}
{{- if and .Values.configObserver.enabled .Values.configObserver.targetKubeconfig.secretName }}
target-kubeconfig: /etc/machinist/target/{{ .Values.configObserver.targetKubeconfig.key }}
observer-resource-sink: {{ .Values.configObserver.targetKubeconfig.resourceSink | default false | toJson | quote }}
{{- end }}
{{- end }}

{{/* The volumes that those flags name, by their folder in /etc/machinist. */}}
{{- define "machinist.volumes" -}}
{{- if and .Values.metrics.secure .Values.metrics.certificateSecret }}
metrics:
  secret:
    secretName: {{ .Values.metrics.certificateSecret | quote }}
{{- end }}
{{- if and .Values.build.enabled .Values.build.registryCAs }}
registry-cas:
  configMap:
    name: {{ include "machinist.fullname" . }}-registry-cas
{{- end }}
{{- if and .Values.build.enabled .Values.build.registriesConf }}
registries-conf:
  configMap:
    name: {{ include "machinist.fullname" . }}-registries-conf
{{- end }}
{{- if and .Values.configObserver.enabled .Values.configObserver.targetKubeconfig.secretName }}
target:
  secret:
    secretName: {{ .Values.configObserver.targetKubeconfig.secretName | quote }}
{{- end }}
{{- end }}
