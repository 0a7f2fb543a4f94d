{{- range $path, $_ := .Files.Glob "generated/admission/*.yaml" }}
{{- range $.Files.Get $path | replace "sallyport-system" $.Release.Namespace | splitList "\n---\n" }}
{{- $object := fromYaml . }}
{{- $_ := set $object.metadata "labels" (include "sallyport.labels" "admission" | fromYaml) }}
{{- /* As on the webhooks, this opts out of AKS's namespace exemptions. */}}
{{- $_ := set $object.metadata "annotations" (dict "admissions.enforcer/disabled" "true") }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
{{- with .Values.watchNamespaces }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sallyport-watched-namespaces
  labels:
    {{- include "sallyport.labels" "admission" | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [sallyport.dev], apiVersions: ["*"], operations: [CREATE], resources: ["*"], scope: Namespaced}
  validations:
  - expression: request.namespace in {{ toJson . }}
    message: Sallyport does not serve this namespace; add it to the chart's watchNamespaces
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: sallyport-watched-namespaces
  labels:
    {{- include "sallyport.labels" "admission" | nindent 4 }}
spec:
  policyName: sallyport-watched-namespaces
  validationActions: [Deny]
{{- end }}
