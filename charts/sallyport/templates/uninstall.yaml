{{- /* These objects, and so their permissions, exist only while an uninstall runs. */}}
{{- $hook := dict "helm.sh/hook" "pre-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $uninstall := list . "uninstall" }}
{{- include "sallyport.account" (list . "uninstall" $hook list) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "sallyport.metadata" $uninstall | nindent 2 }}
  annotations:
    {{- merge (dict "helm.sh/hook-weight" "1") $hook | toYaml | nindent 4 }}
spec:
  backoffLimit: 2
  template:
    metadata:
      {{- include "sallyport.podMetadata" $uninstall | nindent 6 }}
    spec:
      {{- include "sallyport.podSpec" $uninstall | nindent 6 }}
      restartPolicy: Never
      containers:
      - name: uninstall
        command: [/manager, --uninstall, "--namespace={{ .Release.Namespace }}"]
        {{- include "sallyport.container" (list . "manager") | nindent 8 }}
