# Each test starts healthy, so that an alert is tested both inactive and firing.
rule_files: [../../../charts/sallyport/monitoring/alerts.yaml]
tests:
- name: a component is down only when no replica is up
  interval: 1m
  input_series:
  - {series: 'up{job="sallyport-gateway-metrics", instance="0"}', values: 0x30}
  - {series: 'up{job="sallyport-gateway-metrics", instance="1"}', values: 1x9 0x20}
  - {series: 'up{job="sallyport-manager-metrics", instance="0"}', values: 1x19 stale}
  promql_expr_test:
  - {expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 11m, exp_samples: []}
  - expr: *firing
    eval_time: 12m
    exp_samples: [{labels: '{alertname="SallyportGatewayDown"}', value: 1}]
  - expr: *firing
    eval_time: 22m
    exp_samples:
    - {labels: '{alertname="SallyportGatewayDown"}', value: 1}
    - {labels: '{alertname="SallyportManagerDown"}', value: 1}

- name: a single lost record or unknown outcome is reported, and then clears
  interval: 1m
  input_series:
  - &gateway {series: 'up{job="sallyport-gateway-metrics"}', values: 1x120}
  - &manager {series: 'up{job="sallyport-manager-metrics"}', values: 1x120}
  - {series: sallyport_audit_failures_total, values: 0x9 1x110}
  - {series: sallyport_audit_overflows_total, values: 0x9 1x110}
  - {series: 'sallyport_executions_total{reason="OUTCOME_UNKNOWN"}', values: 0x9 1x110}
  promql_expr_test:
  - {expr: *firing, eval_time: 9m, exp_samples: []}
  - expr: *firing
    eval_time: 10m
    exp_samples:
    - {labels: '{alertname="SallyportAuditFailing"}', value: 1}
    - {labels: '{alertname="SallyportAuditOverflowing"}', value: 1}
    - {labels: '{alertname="SallyportOutcomeUnknown"}', value: 1}
  - {expr: *firing, eval_time: 80m, exp_samples: []}

- name: ordinary denials and a brief failure fire no alert, and a sustained outage does
  interval: 1m
  input_series:
  - *gateway
  - *manager
  - {series: 'sallyport_decisions_total{reason="POLICY_DENIED"}', values: 0+100x60}
  - {series: 'sallyport_decisions_total{reason="POLICY_UNAVAILABLE"}', values: 0x4 3x55}
  - {series: 'sallyport_admission_refusals_total{reason="POLICY_UNAVAILABLE"}', values: 0x29 0+5x30}
  - {series: 'sallyport_executions_total{reason="COMPLETED"}', values: 0+100x60}
  - {series: 'sallyport_executions_total{reason="TOOL_UNAVAILABLE"}', values: 0+1x29 30+50x30}
  promql_expr_test:
  - {expr: 'count(max_over_time(ALERTS{alertstate="firing"}[30m]))', eval_time: 30m, exp_samples: []}
  - expr: *firing
    eval_time: 45m
    exp_samples:
    - {labels: '{alertname="SallyportPolicyUnavailable"}', value: 1}
    - {labels: '{alertname="SallyportToolsUnavailable"}', value: 1}

- name: a long approval wait and an expiring certificate each fire an alert
  interval: 1m
  input_series:
  - *gateway
  - *manager
  - {series: sallyport_longest_approval_wait_seconds, values: 0+60x60}
  - {series: sallyport_certificate_expiry_timestamp_seconds, values: 2593800x60} # 30 days and 30 minutes
  promql_expr_test:
  - {expr: *firing, eval_time: 30m, exp_samples: []}
  - expr: *firing
    eval_time: 31m
    exp_samples:
    - {labels: '{alertname="SallyportApprovalWaiting"}', value: 1}
    - {labels: '{alertname="SallyportCertificateExpiring"}', value: 1}
