image:
  # Where your nodes can pull the image that `make image` builds.
  repository: localhost/machinist
  # Empty is the chart's appVersion.
  tag: ""
  # Wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
# As [{name: my-secret}]. The webhook's pods, build Jobs and the agents use them too.
imagePullSecrets: []

fullnameOverride: ""

# CRDs are upgraded with the release, and stay when it is uninstalled.
crds:
  # Switch these two off where OpenShift supplies them. Each also needs one of its controllers.
  machineConfiguration: true
  resourceOverride: true
  # The kinds of machinist.dev, which OpenShift does not supply. Each also needs its controller.
  machinist: true
  # Image, Build and Network of config.openshift.io. Much software takes that group as proof of
  # OpenShift.
  config: false

render:
  enabled: true
  # The OS image of pools for which neither a MachineConfig nor the ControllerConfig names one.
  baseImage: ""

build:
  enabled: true
  # An image with buildah and sh. Empty is machinist's default.
  builderImage: ""
  # As HOST:PORT; reached over plain HTTP.
  insecureRegistries: []
  # PEM certificates to trust for registries: --set-file build.registryCAs=ca.crt
  registryCAs: ""
  # Mirrors of base images: --set-file build.registriesConf=registries.conf
  registriesConf: ""
  historyLimit: 10
  # For all of a Job's attempts together.
  deadline: 2h
  # Of build pods. Without ephemeral-storage here, each requests what its base image needs.
  resources: {}
  # Of their container. Each field replaces the default: root, with SETFCAP, and without seccomp
  # and AppArmor profiles where admission allows that.
  securityContext: {}
  nodeSelector: {}
  tolerations: []
  reuseImageForFileChanges: false
  # Grants what OpenShift needs: pruning in its internal registry, and an SCC for Jobs.
  openshift: false

# Updates and reboots the nodes of each pool whose MachineOSPolicy has spec.rollout.
rollout:
  enabled: false
  # Lets the agent use OpenShift's privileged SCC.
  openshift: false
  # A privileged pod on each of those nodes.
  agent:
    # How many are replaced at one time by an upgrade of the chart.
    maxUnavailable: 10%
    priorityClassName: system-node-critical
    # The programs that it runs count too, so set no memory limit under 256Mi.
    resources:
      requests:
        cpu: 5m
        memory: 32Mi
    extraEnv: []

# A CronJob that runs `machinist prune`, the only thing that deletes finished images.
prune:
  enabled: false
  schedule: "17 3 * * *"
  # If false, the Job's log only says what it would delete.
  delete: true
  # How many of each pool's most recent images stay, besides the current one.
  keep: 10
  # How long an image stays after it stopped being current.
  olderThan: 30d
  # More flags of `machinist prune`, such as --pool=worker.
  extraArgs: []

resourceOverride:
  enabled: true
  # deployment, or daemonset for the host network of the control-plane nodes.
  operandKind: deployment
  # Where the webhook's pods answer the API servers. 0 is 10250, or 9400 on the host network.
  port: 0
  # Puts the Deployment on the host network, for a control plane that cannot reach pods.
  hostNetwork: false
  # Lets a namespace's admins and editors write ResourceOverrides, and so exempt their pods from the
  # cluster's policy.
  aggregateRoles: true

configObserver:
  enabled: true
  # Serve ConfigObserver resources. Only one release in a cluster may. A targetKubeconfig switches it off.
  declared: true
  # The ServiceAccounts that observers may use in a namespace that has opted in.
  serviceAccountNames: [config-observer]
  # Let the roles admin and edit manage ConfigObservers, and view read them.
  aggregateRoles: true
  # A Secret with a kubeconfig for the cluster whose OpenShift settings are observed. Empty is this cluster.
  targetKubeconfig:
    secretName: ""
    key: kubeconfig
    # Also write this cluster's OpenShiftControllerManager from that cluster's objects.
    resourceSink: false

# For registries, remote sources, build Jobs and the agents.
proxy:
  httpProxy: ""
  httpsProxy: ""
  noProxy: ""
  # For URLs with a login: a Secret with the keys HTTP_PROXY, HTTPS_PROXY and NO_PROXY.
  secretName: ""

leaseName: machinist

log:
  # 4 adds each sync, 6 each API request.
  verbosity: 0
  # text or json.
  format: text

metrics:
  # Serve over TLS, to bearers of a token that may `get` /metrics.
  secure: false
  # A Secret with tls.crt, tls.key and ca.crt. Empty is a self-signed certificate.
  certificateSecret: ""
  # RBAC subjects that may scrape, as [{kind: ServiceAccount, name: prometheus, namespace: monitoring}].
  readers: []
  serviceAnnotations: {}
  serviceMonitor:
    enabled: false
    labels: {}
    interval: 30s
    # For secure metrics: a Secret whose key `token` is a reader's. Empty is Prometheus's own token.
    tokenSecret: ""
  prometheusRule:
    enabled: false
    labels: {}
  # A ConfigMap, for Grafana's sidecar to find by its labels.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"

networkPolicy:
  enabled: false
  # Peers that may reach the metrics. Empty is all.
  metricsFrom: []
  # The manager's egress rules. Empty leaves egress open.
  egress: []

replicaCount: 2
podDisruptionBudget:
  enabled: true
resources:
  requests:
    cpu: 10m
    memory: 64Mi

nodeSelector: {}
tolerations: []
affinity: {}
# Empty prefers different nodes.
topologySpreadConstraints: []
# The webhook's pods get it too.
priorityClassName: ""

podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# More flags of `machinist start`.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
