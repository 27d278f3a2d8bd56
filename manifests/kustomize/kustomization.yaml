# The chart's defaults, without Helm. Name your image in an overlay: see docs/start/install.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - crds.yaml
  - machinist.yaml
configurations:
  - image-fields.yaml
