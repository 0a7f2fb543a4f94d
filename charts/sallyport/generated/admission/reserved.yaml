# Only the manager may create objects with a sandbox's names or labels, or pods with a sandbox's ServiceAccount.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sallyport-reserved
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods, serviceaccounts, configmaps]}
    - {apiGroups: [networking.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [networkpolicies]}
    - {apiGroups: [rbac.authorization.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [roles, rolebindings]}
  matchConditions:
  - name: not-the-manager
    expression: request.userInfo.username != 'system:serviceaccount:sallyport-system:sallyport-manager'
  - name: not-yet-managed
    expression: oldObject == null || !oldObject.metadata.?labels[?'sallyport.dev/managed'].hasValue()
  validations:
  - expression: oldObject != null || !object.metadata.name.startsWith('sallyport-ws-')
    message: names that start with sallyport-ws- are reserved for Sallyport's sandboxes
    reason: Forbidden
  - expression: "['sallyport.dev/managed', 'sallyport.dev/sandbox'].all(key, !object.metadata.?labels[?key].hasValue())"
    message: only Sallyport sets the labels sallyport.dev/managed and sallyport.dev/sandbox
    reason: Forbidden
  - expression: request.resource.resource != 'pods' || !dyn(object).spec.?serviceAccountName.orValue('').startsWith('sallyport-ws-')
    message: a workspace's ServiceAccount can be used only by that workspace's pod
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: sallyport-reserved
spec:
  policyName: sallyport-reserved
  validationActions: [Deny]
