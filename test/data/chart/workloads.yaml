# Pods for a drain to meet: one under a budget that allows no eviction, a free one, and a DaemonSet's.
apiVersion: apps/v1
kind: Deployment
metadata: {name: guarded}
spec:
  selector: {matchLabels: {app: guarded}}
  template:
    metadata: {labels: {app: guarded}}
    spec:
      terminationGracePeriodSeconds: 2
      containers: [{name: pause, image: "10.244.0.1:5000/pause:1"}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: careful}
spec:
  maxUnavailable: 0
  selector: {matchLabels: {app: guarded}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: free}
spec:
  selector: {matchLabels: {app: free}}
  template:
    metadata: {labels: {app: free}}
    spec:
      terminationGracePeriodSeconds: 2
      containers: [{name: pause, image: "10.244.0.1:5000/pause:1"}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: daemon}
spec:
  selector: {matchLabels: {app: daemon}}
  template:
    metadata: {labels: {app: daemon}}
    spec:
      terminationGracePeriodSeconds: 2
      containers: [{name: pause, image: "10.244.0.1:5000/pause:1"}]
