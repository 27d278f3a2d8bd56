apiVersion: v1
kind: Namespace
metadata:
  name: machinist
  annotations:
    # The namespace holds your Secrets, so Argo CD and Flux must not delete it.
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    # Build Jobs run as root. Everything else meets `restricted`.
    pod-security.kubernetes.io/enforce: baseline
