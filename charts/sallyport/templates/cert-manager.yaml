{{- /* The manager watches the Secret, and sets caBundle itself so that two CAs can overlap. */}}
{{- if .Values.certManager.enabled }}
{{- $metadata := include "sallyport.metadata" (list . "webhook") }}
{{- if not .Values.certManager.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- $metadata | nindent 2 }}
spec:
  selfSigned: {}
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- $metadata | nindent 2 }}
spec:
  secretName: sallyport-webhook
  commonName: sallyport-webhook
  dnsNames: [sallyport-webhook.{{ .Release.Namespace }}.svc]
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {{ .Values.certManager.issuerRef | default (dict "name" "sallyport-webhook") | toJson }}
{{- end }}
