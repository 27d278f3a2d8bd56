# Sets the requests of new pods from their limits, in the namespaces that opt in.
apiVersion: operator.autoscaling.openshift.io/v1
kind: ClusterResourceOverride
metadata:
  name: cluster
spec:
  podResourceOverride:
    spec:
      memoryRequestToLimitPercent: 50
      cpuRequestToLimitPercent: 25
      # Two cores of CPU limit for each GiB of memory limit.
      limitCPUToMemoryPercent: 200
---
apiVersion: v1
kind: Namespace
metadata:
  name: overcommit
  labels:
    clusterresourceoverrides.admission.autoscaling.openshift.io/enabled: "true"
