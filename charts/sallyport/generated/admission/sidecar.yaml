# Protects the sidecar's tokens. The objects of these requests have no labels, so sandboxes are matched by name.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sallyport-sidecar
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [CONNECT], resources: [pods/exec, pods/attach]}
    - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [serviceaccounts/token]}
  matchConditions:
  - name: a-sandbox
    expression: request.name.startsWith('sallyport-ws-')
  validations:
  - expression: request.subResource != 'ephemeralcontainers'
    message: an ephemeral container could read the sidecar's tokens; exec into the container agent instead
    reason: Forbidden
  # With no container named, the API server selects the only one that is not an init container.
  - expression: request.operation != 'CONNECT' || dyn(object).?container.orValue('') in ['', 'agent']
    message: the sidecar holds the workspace's tokens; exec and attach are allowed only for the container agent
    reason: Forbidden
  # A user who may invoke every workspace of the namespace gains nothing from the token of one.
  - expression: >-
      request.subResource != 'token' || 'system:nodes' in request.userInfo.?groups.orValue([]) ||
      authorizer.group('sallyport.dev').resource('agentworkspaces').namespace(request.namespace).check('invoke').allowed()
    message: a token of a workspace's ServiceAccount needs the verb invoke on the namespace's agentworkspaces
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: sallyport-sidecar
spec:
  policyName: sallyport-sidecar
  validationActions: [Deny]
