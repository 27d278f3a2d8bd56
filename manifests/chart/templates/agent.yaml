{{- define "machinist.agentSelector" -}}
app.kubernetes.io/name: machinist
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: agent
{{- end }}

{{- if include "machinist.rollout" . }}
{{- /* Otherwise the install would succeed, and the first rollout would wait for agents. */}}
{{- $label := "pod-security.kubernetes.io/enforce" }}
{{- $level := lookup "v1" "Namespace" "" .Release.Namespace | dig "metadata" "labels" $label "privileged" }}
{{- if ne $level "privileged" }}
{{- fail (printf "rollout.enabled: the Pod Security level %s refuses the agent's pods. First run: kubectl label --overwrite namespace %s %s=privileged" $level .Release.Namespace $label) }}
{{- end }}
{{- /* An upgrade with --reuse-values leaves these unset, so each default is repeated here. */}}
{{- $agent := .Values.rollout.agent | default dict }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "machinist.metadata" (list . "-agent") | nindent 2 }}
spec:
  # Two agents must never share a host, so there is no surge.
  updateStrategy:
    rollingUpdate:
      maxUnavailable: {{ dig "maxUnavailable" "10%" $agent | toJson }}
  # An agent that exits at once stops the update.
  minReadySeconds: 5
  selector:
    matchLabels:
      {{- include "machinist.agentSelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "machinist.agentSelector" . | nindent 8 }}
    spec:
      serviceAccountName: {{ include "machinist.fullname" . }}-agent
      enableServiceLinks: false
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with dig "priorityClassName" "system-node-critical" $agent }}
      priorityClassName: {{ quote . }}
      {{- end }}
      # The rollout controller puts this label on the nodes that it manages.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: machinist.dev/pool, operator: Exists}
      tolerations:
        - operator: Exists
      # The agent enters the mount namespace of the host's first process.
      hostPID: true
      # It must report a failed update, and undo it, while the pod network and its DNS are down.
      hostNetwork: true
      dnsPolicy: Default
      containers:
        - name: agent
          image: {{ include "machinist.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          terminationMessagePolicy: FallbackToLogsOnError
          args:
            - agent
            - --node-name=$(NODE_NAME)
            - --v={{ .Values.log.verbosity | int }}
            - --log-format={{ .Values.log.format }}
          {{- $node := dict "name" "NODE_NAME" "valueFrom" (dict "fieldRef" (dict "fieldPath" "spec.nodeName")) }}
          {{- include "machinist.environment" (list . (list $node) $agent.extraEnv) | nindent 10 }}
          resources:
            {{- dig "resources" (dict "requests" (dict "cpu" "5m" "memory" "32Mi")) $agent | toYaml | nindent 12 }}
          # bootc mounts filesystems, sets SELinux labels and writes the boot loader's entries.
          securityContext:
            privileged: true
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
{{- end }}
