# Every optional part of the chart, with values that are awkward to carry.
image: {repository: "registry.example.com:5000/machinist", tag: 20260101, pullPolicy: Always}
imagePullSecrets: [{name: pull}]
crds: {config: true}
render: {baseImage: "registry.example.com/os:1"}
build:
  builderImage: registry.example.com/buildah:1
  insecureRegistries: ["one:5000", "[fd00::1]:5000"]
  registryCAs: |
    # {{ not a template }}
    -----BEGIN CERTIFICATE-----
    -----END CERTIFICATE-----
  registriesConf: |
    [[registry]]
    location = "quay.io"
  historyLimit: 0
  resources:
    requests: {cpu: 0.5, memory: 2Gi}
    limits: {memory: 4294967296}
  securityContext: {seccompProfile: {type: Unconfined}}
  nodeSelector: {node-role.kubernetes.io/infra: "", disk: ssd}
  tolerations: [{key: builder, operator: Exists}]
  reuseImageForFileChanges: true
  openshift: true
rollout:
  enabled: true
  openshift: true
  agent:
    maxUnavailable: 3
    priorityClassName: ""
    resources: {limits: {memory: 1Gi}}
    extraEnv: [{name: KUBERNETES_SERVICE_HOST, value: api.example.com}]
prune: {enabled: true, schedule: "*/5 * * * *", keep: 0, olderThan: 1d12h, extraArgs: [--pool=worker]}
resourceOverride: {operandKind: daemonset, port: 9443, hostNetwork: true}
configObserver:
  targetKubeconfig: {secretName: "789", key: value}
proxy:
  httpsProxy: http://a:b$(c)@proxy:3128
  noProxy: "*.svc,10.0.0.0/8"
  secretName: proxy
leaseName: machine-os-builder
log: {verbosity: 2, format: json}
metrics:
  secure: true
  certificateSecret: metrics-tls
  readers: [{kind: ServiceAccount, name: prometheus, namespace: monitoring}]
  serviceAnnotations: {prometheus.io/scrape: "true"}
  serviceMonitor: {enabled: true, labels: {release: monitoring}}
  prometheusRule: {enabled: true, labels: {release: monitoring}}
  dashboard: {enabled: true}
networkPolicy:
  enabled: true
  metricsFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
  egress: [{ports: [{port: 443}]}]
nodeSelector: {node-role.kubernetes.io/control-plane: ""}
tolerations: [{operator: Exists}]
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/os, operator: In, values: [linux]}]}]
topologySpreadConstraints:
  - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
priorityClassName: system-cluster-critical
podAnnotations: {example.com/note: "yes"}
podLabels: {team: "1"}
extraArgs: [--insecure-registry=extra:5000, --build-deadline, 1h, -v4]
extraEnv: [{name: OPERATOR_IMAGE_VERSION, value: 4.20.0}]
extraVolumes: [{name: more, emptyDir: {}}]
extraVolumeMounts: [{name: more, mountPath: /more}]
