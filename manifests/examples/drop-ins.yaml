# What a KubeletConfig and a ContainerRuntimeConfig set on OpenShift, as drop-in files.
#
# The kubelet reads its drop-ins only if it runs with --config-dir=/etc/kubernetes/kubelet.conf.d.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 70-kubelet
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  config:
    ignition:
      version: 3.5.0
    storage:
      files:
        - path: /etc/kubernetes/kubelet.conf.d/70-max-pods.conf
          mode: 0644
          contents:
            inline: |
              apiVersion: kubelet.config.k8s.io/v1beta1
              kind: KubeletConfiguration
              maxPods: 250
---
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 70-crio
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  config:
    ignition:
      version: 3.5.0
    storage:
      files:
        - path: /etc/crio/crio.conf.d/70-log-level.conf
          mode: 0644
          contents:
            inline: |
              [crio.runtime]
              log_level = "debug"
