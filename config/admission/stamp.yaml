# The gateway trusts spec.stamp. The webhooks set it, and this policy verifies it, so that it cannot be forged in a
# namespace that is exempt from webhooks.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sallyport-stamp
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [sallyport.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [toolinvocations, toolapprovals]}
  variables:
  - name: user
    expression: "dyn(object).spec.?stamp[?(request.resource.resource == 'toolapprovals' ? 'approver' : 'requester')].orValue({})"
  validations:
  - expression: >-
      oldObject != null ||
      variables.user.?username.orValue('') == request.userInfo.username &&
      variables.user.?uid.orValue('') == request.userInfo.?uid.orValue('') &&
      variables.user.?groups.orValue([]) == request.userInfo.?groups.orValue([]) &&
      variables.user.?extra.orValue({}) == request.userInfo.?extra.orValue({})
    message: >-
      spec.stamp does not name the requester; if the manifest has no stamp, this namespace is exempt from
      Sallyport's webhooks, so run sallyport doctor
    reason: Forbidden
  - expression: oldObject == null || dyn(object).spec.?stamp == dyn(oldObject).spec.?stamp
    message: spec.stamp cannot be changed; create a new object
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: sallyport-stamp
spec:
  policyName: sallyport-stamp
  validationActions: [Deny]
