---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sallyport-uninstall
rules:
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - delete
  - list
  - patch
- apiGroups:
  - admissionregistration.k8s.io
  resourceNames:
  - sallyport
  resources:
  - mutatingwebhookconfigurations
  - validatingwebhookconfigurations
  verbs:
  - delete
- apiGroups:
  - admissionregistration.k8s.io
  resourceNames:
  - sallyport-managed
  resources:
  - validatingadmissionpolicybindings
  verbs:
  - delete
- apiGroups:
  - networking.k8s.io
  resources:
  - networkpolicies
  verbs:
  - delete
  - list
  - patch
- apiGroups:
  - rbac.authorization.k8s.io
  resourceNames:
  - sallyport-gateway-secrets
  resources:
  - rolebindings
  - roles
  verbs:
  - delete
  - list
- apiGroups:
  - sallyport.dev
  resources:
  - agentworkspaces
  verbs:
  - list
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sallyport-uninstall
  namespace: system
rules:
- apiGroups:
  - apps
  resourceNames:
  - sallyport-gateway
  - sallyport-manager
  resources:
  - deployments
  - statefulsets
  verbs:
  - delete
