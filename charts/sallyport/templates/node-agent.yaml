{{- if .Values.nodeAgent.enabled }}
{{- $nodeAgent := list . "node-agent" }}
{{- include "sallyport.account" (list . "node-agent" dict .Values.watchNamespaces) }}
{{- if not .Values.nodeAgent.priorityClassName }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: sallyport-node-agent
  labels:
    {{- include "sallyport.labels" "node-agent" | nindent 4 }}
description: Lets Sallyport's node agent start on a full node, whose sandboxes depend on it.
# The highest value that is not reserved. Some providers restrict the system classes to kube-system.
value: 1000000000
preemptionPolicy: PreemptLowerPriority
{{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "sallyport.metadata" $nodeAgent | nindent 2 }}
spec:
  # It exits at start on a node that cannot run the firewall, so a pod that has run this long is healthy.
  minReadySeconds: 2
  # Firewalls stay in force while it restarts; only new sandboxes wait.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 25%}
  selector:
    matchLabels:
      {{- include "sallyport.labels" "node-agent" | nindent 6 }}
  template:
    metadata:
      {{- include "sallyport.podMetadata" $nodeAgent | nindent 6 }}
    spec:
      serviceAccountName: sallyport-node-agent
      enableServiceLinks: false
      # It finds sandboxes in the node's /proc, and the kubelet's address in the node's routes. It listens on no port.
      hostPID: true
      hostNetwork: true
      terminationGracePeriodSeconds: 5
      nodeSelector:
        {{- merge (dict "kubernetes.io/os" "linux") .Values.nodeAgent.nodeSelector | toYaml | nindent 8 }}
      tolerations:
        {{- toYaml .Values.nodeAgent.tolerations | nindent 8 }}
      priorityClassName: {{ .Values.nodeAgent.priorityClassName | default "sallyport-node-agent" | quote }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
      {{- range . }}
      - name: {{ quote . }}
      {{- end }}
      {{- end }}
      containers:
      - name: node-agent
        image: {{ include "sallyport.image" (list . "manager") }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        command: [/node-agent]
        args:
        - --namespace=$(NAMESPACE)
        - --node-name=$(NODE_NAME)
        {{- range .Values.watchNamespaces }}
        - --watch-namespace={{ . }}
        {{- end }}
        env:
        - name: NAMESPACE
          valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
        - name: NODE_NAME
          valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          runAsUser: 0
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          # To open a pod's network namespace, to enter it, and to load rules there.
          capabilities: {drop: [ALL], add: [SYS_PTRACE, SYS_ADMIN, NET_ADMIN]}
          seccompProfile: {type: RuntimeDefault}
          # The default AppArmor and SELinux policies hide other containers' processes.
          appArmorProfile: {type: Unconfined}
          seLinuxOptions: {type: spc_t}
        resources:
          {{- toYaml .Values.nodeAgent.resources | nindent 10 }}
{{- end }}
