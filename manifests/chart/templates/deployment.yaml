{{- $volumes := include "machinist.volumes" . | fromYaml -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "machinist.metadata" (list . "") | nindent 2 }}
spec:
  replicas: {{ .Values.replicaCount | int }}
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      {{- include "machinist.managerSelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "machinist.managerSelector" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- $annotations := deepCopy (.Values.podAnnotations | default dict) }}
      {{- if hasKey $volumes "registry-cas" }}
      {{- /* The file is read at start only. */}}
      {{- $_ := set $annotations "checksum/registry-cas" (sha256sum .Values.build.registryCAs) }}
      {{- end }}
      {{- if hasKey $volumes "registries-conf" }}
      {{- $_ := set $annotations "checksum/registries-conf" (sha256sum .Values.build.registriesConf) }}
      {{- end }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "machinist.fullname" . }}
      {{- include "machinist.podSettings" . | nindent 6 }}
      {{- /* The manager takes up to 30 s to stop. */}}
      terminationGracePeriodSeconds: 40
      {{- with .Values.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "machinist.managerSelector" . | nindent 14 }}
        {{- end }}
      containers:
        - name: manager
          {{- include "machinist.containerSettings" . | nindent 10 }}
          args:
            - start
            {{- /* A flag may be given only once, so one in extraArgs replaces the chart's. */}}
            {{- $flags := include "machinist.flags" . | fromYaml }}
            {{- range .Values.extraArgs }}
            {{- $flag := regexFind "[a-z][a-z-]*" . }}
            {{- if and (hasPrefix "-" .) (not (kindIs "slice" (get $flags $flag))) }}
            {{- $_ := unset $flags $flag }}
            {{- end }}
            {{- end }}
            {{- range $flag, $value := $flags }}
            {{- range ternary $value (list $value) (kindIs "slice" $value) | compact }}
            - {{ printf "--%s=%v" $flag . | quote }}
            {{- end }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- $operand := dict "name" "OPERAND_IMAGE" "value" (include "machinist.image" .) }}
          {{- include "machinist.environment" (list . (list $operand) .Values.extraEnv) | nindent 10 }}
          ports:
            - name: metrics
              containerPort: 8797
            - name: health
              containerPort: 8798
          readinessProbe:
            httpGet:
              path: /readyz
              port: health
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet:
              path: /healthz
              port: health
            periodSeconds: 20
            timeoutSeconds: 5
      {{- include "machinist.mounts" (list . $volumes) }}
