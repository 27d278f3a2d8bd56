# Makes an overlay's `images` reach OPERAND_IMAGE, the image of the webhook's pods.
images:
  - kind: Deployment
    path: spec/template/spec/containers/env/value
