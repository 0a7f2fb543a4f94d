groups:
- name: sallyport
  rules:
  - alert: SallyportGatewayDown
    expr: absent(up{job="sallyport-gateway-metrics"} == 1)
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: No gateway replica is up, so agents cannot call tools or reach any host. Run sallyport doctor.
  - alert: SallyportManagerDown
    expr: absent(up{job="sallyport-manager-metrics"} == 1)
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: No manager replica is up, so only reads are allowed and no workspace starts. Run sallyport doctor.
  - alert: SallyportAuditFailing
    expr: sum(increase(sallyport_audit_failures_total[5m])) > 0
    labels: {severity: critical}
    annotations:
      summary: A gateway cannot write its audit log, so it denies calls. Check its volume.
  - alert: SallyportAuditOverflowing
    expr: sum(increase(sallyport_audit_overflows_total[1h])) > 0
    labels: {severity: warning}
    annotations:
      summary: A workspace is denied because it has exceeded its audit log quota. Raise gateway.audit.maxBytes, or stop the workspace.
  - alert: SallyportPolicyUnavailable
    expr: >-
      sum(rate(sallyport_decisions_total{reason="POLICY_UNAVAILABLE"}[2m])) > 0
      or sum(rate(sallyport_egress_requests_total{reason="POLICY_UNAVAILABLE"}[2m])) > 0
      or sum(rate(sallyport_admission_refusals_total{reason="POLICY_UNAVAILABLE"}[2m])) > 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: Calls are denied because an AgentPolicy, a webhook or the API server is unavailable.
  - alert: SallyportOutcomeUnknown
    expr: sum(increase(sallyport_executions_total{reason="OUTCOME_UNKNOWN"}[15m])) > 0
    labels: {severity: warning}
    annotations:
      summary: The outcome of a write is unknown, and it will not be retried. Check the tool's own state.
  - alert: SallyportToolsUnavailable
    expr: sum(rate(sallyport_executions_total{reason="TOOL_UNAVAILABLE"}[5m])) / sum(rate(sallyport_executions_total[5m])) > 0.1
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: More than 10% of allowed calls cannot reach their tool. See kubectl get toolservers -A.
  - alert: SallyportApprovalWaiting
    expr: max(sallyport_longest_approval_wait_seconds) > 1800
    labels: {severity: info}
    annotations:
      summary: A call has waited 30 minutes for approval. Run sallyport approve -A.
  - alert: SallyportCertificateExpiring
    expr: min(sallyport_certificate_expiry_timestamp_seconds) - time() < 30 * 86400
    labels: {severity: warning}
    annotations:
      summary: The certificates expire within 30 days, so their rotation has stalled. Read the manager's log.
