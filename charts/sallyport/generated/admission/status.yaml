# A workspace's status names the pod that is authenticated as that workspace.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sallyport-workspace-status
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [sallyport.dev], apiVersions: ["*"], operations: [UPDATE], resources: [agentworkspaces/status]}
  validations:
  - expression: request.userInfo.username == 'system:serviceaccount:sallyport-system:sallyport-manager'
    message: only Sallyport's manager writes this status
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: sallyport-workspace-status
spec:
  policyName: sallyport-workspace-status
  validationActions: [Deny]
---
# An invocation's status records whether it has run.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sallyport-invocation-status
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [sallyport.dev], apiVersions: ["*"], operations: [UPDATE], resources: [toolinvocations/status]}
  validations:
  - expression: request.userInfo.username == 'system:serviceaccount:sallyport-system:sallyport-gateway'
    message: only Sallyport's gateway writes this status
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: sallyport-invocation-status
spec:
  policyName: sallyport-invocation-status
  validationActions: [Deny]
