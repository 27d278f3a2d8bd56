apiVersion: v1
kind: Namespace
metadata:
  name: machinist
  labels:
    # Build Jobs run as root. Everything else meets `restricted`.
    pod-security.kubernetes.io/enforce: baseline
