apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata: {name: sallyport, namespace: flux-system}
spec:
  url: https://git.example.com/platform/sallyport
  ref: {branch: main}
  interval: 1m
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: sallyport-operator, namespace: flux-system}
spec:
  sourceRef: {kind: GitRepository, name: sallyport}
  path: examples/gitops/flux/operator
  interval: 10m
  prune: true
  wait: true
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: sallyport-workspaces, namespace: flux-system}
spec:
  dependsOn: [{name: sallyport-operator}]
  sourceRef: {kind: GitRepository, name: sallyport}
  path: examples/gitops/workspaces
  interval: 10m
  prune: true
  wait: true
---
# It does not wait for health, since a call may wait an hour for approval.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: sallyport-calls, namespace: flux-system}
spec:
  dependsOn: [{name: sallyport-workspaces}]
  sourceRef: {kind: GitRepository, name: sallyport}
  path: examples/gitops/calls
  interval: 10m
  prune: true
