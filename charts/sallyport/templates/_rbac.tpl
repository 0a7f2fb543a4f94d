{{/*
A component's ServiceAccount, bound to its generated roles. Takes the root context, the component's name,
annotations, and the namespaces to which it is restricted.
*/}}
{{- define "sallyport.account" -}}
{{- $root := index . 0 }}
{{- $component := index . 1 }}
{{- $namespaces := index . 3 }}
{{- $account := include "sallyport.metadata" (list $root $component) | fromYaml }}
{{- with index . 2 }}
{{- $_ := set $account "annotations" . }}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- toYaml $account | nindent 2 }}
{{- range $root.Files.Get (printf "generated/rbac/%s/role.yaml" $component) | splitList "---\n" | compact }}
{{- $role := fromYaml . }}
{{- $_ := set $role "metadata" (eq $role.kind "Role" | ternary $account (omit $account "namespace")) }}
{{- if and $namespaces (eq $role.kind "ClusterRole") }}
{{- $local := deepCopy $role }}
{{- $_ := set $local.metadata "name" (print $account.name "-watched") }}
{{- $_ := set $role "rules" (include "sallyport.clusterRules" $role.rules | fromYamlArray) }}
---
{{ toYaml $local }}
{{- range $namespaces }}
{{- include "sallyport.binding" (list $local $account (merge (dict "namespace" .) $local.metadata)) }}
{{- end }}
{{- end }}
---
{{ toYaml $role }}
{{- include "sallyport.binding" (list $role $account $role.metadata) }}
{{- end }}
{{- end }}

{{/* Takes a role, the ServiceAccount's metadata and the binding's metadata. */}}
{{- define "sallyport.binding" }}
{{- $role := index . 0 }}
{{- $account := index . 1 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ hasKey (last .) "namespace" | ternary "RoleBinding" "ClusterRoleBinding" }}
metadata:
  {{- toYaml (last .) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $role.kind }}, name: {{ $role.metadata.name }}}
subjects:
- {kind: ServiceAccount, name: {{ $account.name }}, namespace: {{ quote $account.namespace }}}
{{- end }}

{{/* Filters a list of rules to the resources that need a ClusterRoleBinding. An AgentPolicy's events go to the namespace default. */}}
{{- define "sallyport.clusterRules" -}}
{{- $clusterResources := list "agentpolicies" "namespaces" "servicecidrs" "events" "tokenreviews" "subjectaccessreviews" "mutatingwebhookconfigurations" "validatingwebhookconfigurations" }}
{{- $rules := list }}
{{- range $rule := . }}
{{- $resources := list }}
{{- range $rule.resources }}
{{- if has (splitList "/" . | first) $clusterResources }}
{{- $resources = append $resources . }}
{{- end }}
{{- end }}
{{- with $resources }}
{{- $rules = append $rules (merge (dict "resources" .) $rule) }}
{{- end }}
{{- end }}
{{- toYaml $rules }}
{{- end }}
