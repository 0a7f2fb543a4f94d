# Applies an overlay's `images` to the sidecar's image, which the manager gets in an environment variable.
images:
- kind: Deployment
  path: spec/template/spec/containers[]/env[]/value
