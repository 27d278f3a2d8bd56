# A pool, its configuration, and a request for its OS image.
#
# Before you apply this, set renderedImagePushSpec and the Secret to your registry, and give the
# manager a bootable base with --base-image. The result is in `kubectl get machineosconfig worker`.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfigPool
metadata:
  name: worker
spec:
  machineConfigSelector:
    matchLabels:
      machineconfiguration.openshift.io/role: worker
  nodeSelector:
    matchLabels:
      node-role.kubernetes.io/worker: ""
---
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 50-motd
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  config:
    ignition:
      version: 3.5.0
    storage:
      files:
        - path: /etc/motd
          mode: 0644
          overwrite: true
          contents:
            inline: |
              This image was built by machinist.
---
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 60-boot
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  kernelArguments:
    - log_buf_len=1M
  config:
    ignition:
      version: 3.5.0
    systemd:
      units:
        - name: hello.service
          enabled: true
          contents: |
            [Service]
            Type=oneshot
            ExecStart=/usr/bin/cat /etc/motd

            [Install]
            WantedBy=multi-user.target
---
apiVersion: v1
kind: Secret
metadata:
  name: os-image-push
  namespace: machinist
type: kubernetes.io/dockerconfigjson
stringData:
  # No login. For one: kubectl create secret docker-registry os-image-push --docker-server=...
  .dockerconfigjson: '{"auths": {}}'
---
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineOSConfig
metadata:
  name: worker
spec:
  machineConfigPool:
    name: worker
  imageBuilder:
    imageBuilderType: Job
  renderedImagePushSecret:
    name: os-image-push
  # Each image is tagged with the name of its build, as in os/worker:worker-71df255e….
  renderedImagePushSpec: registry.example.com/os/worker
