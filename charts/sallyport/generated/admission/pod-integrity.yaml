# The manager creates each pod with a scheduling gate, and removes it once the stored pod matches the one that it built.
# This policy keeps a mutating webhook, or a user, from bypassing that comparison or changing the pod after it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sallyport-pod-integrity
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods, pods/status]}
  matchConditions:
  # A new pod is identified by its creator, since a webhook can change its name and labels.
  - name: sandbox-pod
    expression: >-
      oldObject == null ?
      request.userInfo.username == 'system:serviceaccount:sallyport-system:sallyport-manager' :
      oldObject.metadata.?labels[?'sallyport.dev/sandbox'].hasValue()
  variables:
  - name: isManager
    expression: request.userInfo.username == 'system:serviceaccount:sallyport-system:sallyport-manager'
  - name: isGated
    expression: object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'sallyport.dev/integrity')
  - name: removesGate
    expression: >-
      oldObject != null && !variables.isGated &&
      oldObject.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'sallyport.dev/integrity')
  validations:
  - expression: >-
      oldObject != null || variables.isGated && object.metadata.?labels[?'sallyport.dev/managed'].orValue('') == 'true' &&
      object.metadata.?labels[?'sallyport.dev/sandbox'].orValue('') == object.metadata.name
    message: >-
      a sandbox's pod must have its name, its labels and the scheduling gate sallyport.dev/integrity;
      exclude pods with the label sallyport.dev/managed from the mutating webhook or policy that changed them
    reason: Forbidden
  - expression: "!variables.removesGate || variables.isManager"
    message: only Sallyport's manager removes the scheduling gate sallyport.dev/integrity
    reason: Forbidden
  - expression: >-
      !variables.removesGate ||
      object.metadata.?annotations.orValue({}).all(key, key in oldObject.metadata.?annotations.orValue({}))
    message: >-
      a mutating webhook or policy added an annotation after the pod was verified;
      exclude pods with the label sallyport.dev/managed from it
    reason: Forbidden
  # The policy sallyport-managed has these checks for every other user. A pod that is being deleted starts no container.
  - expression: >-
      oldObject == null || !variables.isManager ||
      ['sallyport.dev/managed', 'sallyport.dev/sandbox'].all(key, object.metadata.?labels[?key] == oldObject.metadata.?labels[?key]) &&
      (has(oldObject.metadata.deletionTimestamp) ||
      (object.spec.containers + object.spec.?initContainers.orValue([])).map(c, c.image) ==
      (oldObject.spec.containers + oldObject.spec.?initContainers.orValue([])).map(c, c.image))
    message: >-
      a mutating webhook or policy changed an image or a label after the pod was verified;
      exclude pods with the label sallyport.dev/managed from it
    reason: Forbidden
  - expression: >-
      oldObject == null || variables.isManager && has(oldObject.metadata.deletionTimestamp) ||
      ['k8s.v1.cni.cncf.io/networks', 'v1.multus-cni.io/default-network']
      .all(key, object.metadata.?annotations[?key] == oldObject.metadata.?annotations[?key])
    message: a sandbox's network attachments cannot be changed
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: sallyport-pod-integrity
spec:
  policyName: sallyport-pod-integrity
  validationActions: [Deny]
