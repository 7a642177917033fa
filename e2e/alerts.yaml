# Unit tests of the alerts, for `promtool test rules`.
rule_files: [../manifests/chart/files/alerts.yaml]
tests:
  - name: refusals, a change of leader, a slow start and a new pod are no cause for alarm
    interval: 1m
    input_series:
      - {series: 'apiserver_admission_webhook_rejection_count{name="mutate.tollgate.dev", error_type="no_error"}', values: 0+9x40}
      - {series: 'apiserver_admission_webhook_rejection_count{name="other.example.com", error_type="calling_webhook_error"}', values: 0+9x40}
      - {series: 'tollgate_admissions_total{result="refused"}', values: 0+1000x40}
      - {series: 'tollgate_admissions_total{result="error"}', values: 0+1x40}
      - {series: 'tollgate_admission_duration_seconds_bucket{le="0.4096"}', values: 0+999x40}
      - {series: 'tollgate_admission_duration_seconds_bucket{le="1.6384"}', values: 0+1000x40}
      - {series: 'tollgate_admission_duration_seconds_bucket{le="+Inf"}', values: 0+1000x40}
      - {series: 'tollgate_leader{pod="a"}', values: 1x19 0x20}
      - {series: 'tollgate_leader{pod="b"}', values: 0x21 1x18}
      - {series: 'tollgate_objects{kind="Tunnel", ready="false"}', values: 0x9 3x10 0x19}
      - {series: 'tollgate_certificate_expiry_timestamp_seconds{pod="a"}', values: 700000x40}
      - {series: 'tollgate_certificate_expiry_timestamp_seconds{pod="b"}', values: 0x40}
      - {series: tollgate_fullest_proxy_ratio, values: 0.89x40}
      - {series: tollgate_settings_in_force, values: 1x40}
      - {series: 'tollgate_watches_failing{resource="pods"}', values: 0x9 1x5 0x24}
      - {series: 'tollgate_notices_failing{notice_endpoint="a"}', values: 0x9 4x5 0x24}
      - {series: 'tollgate_notice_endpoint_usable{notice_endpoint="a"}', values: 1x40}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[40m])', eval_time: 40m, exp_samples: []}

  - name: every fault at once
    interval: 1m
    input_series:
      - {series: 'apiserver_admission_webhook_rejection_count{name="mutate.tollgate.dev", error_type="calling_webhook_error"}', values: 0+1x20}
      - {series: 'tollgate_admissions_total{result="allowed"}', values: 0+95x20}
      - {series: 'tollgate_admissions_total{result="error"}', values: 0+5x20}
      - {series: 'tollgate_admission_duration_seconds_bucket{le="0.4096"}', values: 0+90x20}
      - {series: 'tollgate_admission_duration_seconds_bucket{le="1.6384"}', values: 0+100x20}
      - {series: 'tollgate_admission_duration_seconds_bucket{le="+Inf"}', values: 0+100x20}
      - {series: tollgate_leader, values: 0x20}
      - {series: 'tollgate_objects{kind="Tunnel", ready="false"}', values: 2x20}
      - {series: tollgate_certificate_expiry_timestamp_seconds, values: 500000x20}
      - {series: tollgate_fullest_proxy_ratio, values: 0.9x20}
      - {series: tollgate_settings_in_force, values: 0x20}
      - {series: 'tollgate_watches_failing{resource="pods"}', values: 1x20}
      - {series: 'tollgate_notices_failing{notice_endpoint="a"}', values: 1x20}
      - {series: 'tollgate_notice_endpoint_usable{notice_endpoint="b"}', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="TollgateWebhookUnreachable"}', value: 1}
          - {labels: '{alertname="TollgateWebhookErrors"}', value: 1}
          - {labels: '{alertname="TollgateWebhookSlow"}', value: 1}
          - {labels: '{alertname="TollgateNoLeader"}', value: 1}
          - {labels: '{alertname="TollgateWatchFailing"}', value: 1}
          - {labels: '{alertname="TollgateTunnelNotReady"}', value: 1}
          - {labels: '{alertname="TollgateCertificateExpiring"}', value: 1}
          - {labels: '{alertname="TollgateProxyNearlyFull"}', value: 1}
          - {labels: '{alertname="TollgateSettingsNotInForce"}', value: 1}
          - {labels: '{alertname="TollgateNoticesFailing"}', value: 2}
    alert_rule_test:
      - alertname: TollgateProxyNearlyFull
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A Proxy is at 90% of its limit of Tunnels.
              description: Add a Proxy, and name it in the spec.proxy.name of new Tunnels.

  - name: no replica is scraped at all
    interval: 1m
    input_series:
      - {series: tollgate_leader, values: 1 stale}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 7m
        exp_samples: [{labels: '{alertname="TollgateNoLeader"}', value: 1}]
