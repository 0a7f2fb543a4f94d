apiVersion: v1
kind: Namespace
metadata:
  name: sallyport-system
  labels:
    # The node agent needs this level. The operator's other pods pass restricted.
    pod-security.kubernetes.io/enforce: privileged
