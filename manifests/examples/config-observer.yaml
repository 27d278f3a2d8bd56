# Cluster settings, and a component whose configuration follows them. The observer writes
# config.yaml, and rolls the Deployment through its annotation config-checksum.
#
# This needs the config.openshift.io CRDs (the chart's crds.config=true). Do not apply it on
# OpenShift, which has its own objects called `cluster`.
apiVersion: v1
kind: ConfigMap
metadata:
  name: openshift-controller-manager-config
  namespace: machinist
data:
  config.yaml: |
    apiVersion: openshiftcontrolplane.config.openshift.io/v1
    kind: OpenShiftControllerManagerConfig
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: openshift-controller-manager
  namespace: machinist
spec:
  # A stand-in for the real component.
  replicas: 0
  selector:
    matchLabels:
      app: openshift-controller-manager
  template:
    metadata:
      labels:
        app: openshift-controller-manager
    spec:
      containers:
        - name: manager
          image: registry.example.com/openshift-controller-manager:1
          args: [start, --config=/config/config.yaml]
          volumeMounts:
            - name: config
              mountPath: /config
      volumes:
        - name: config
          configMap:
            name: openshift-controller-manager-config
---
apiVersion: config.openshift.io/v1
kind: Build
metadata:
  name: cluster
spec:
  buildDefaults:
    env:
      - name: GOFLAGS
        value: -mod=vendor
    imageLabels:
      - name: vendor
        value: example
