# A subject that is bound to this Role can read the audit records of every namespace, with `sallyport audit`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sallyport-auditor
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "sallyport.labels" "roles" | nindent 4 }}
rules:
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
- apiGroups: [""]
  resources: [pods/portforward]
  resourceNames:
  {{- range until (int .Values.gateway.replicas) }}
  - sallyport-gateway-{{ . }}
  {{- end }}
  verbs: [get, create]
