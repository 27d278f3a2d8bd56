# A pod for resource-override.yaml. Create it once the ClusterResourceOverride is Available:
# requests are set only when a pod is admitted.
apiVersion: v1
kind: Pod
metadata:
  name: sample
  namespace: overcommit
spec:
  containers:
    - name: app
      image: registry.example.com/app:1
      resources:
        limits:
          cpu: "2"
          memory: 512Mi
