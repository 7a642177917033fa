# The label `namespace` is Tollgate's own, as the scrape gives it.
groups:
  - name: tollgate
    rules:
      # Only the API server sees a call that never arrives.
      - alert: TollgateWebhookUnreachable
        expr: |
          sum by (name) (rate(apiserver_admission_webhook_rejection_count{
            name=~"(mutate|validate)\\.tollgate\\.dev", error_type="calling_webhook_error"
          }[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The API server cannot call {{ $labels.name }}, so applies fail.
          description: Check Tollgate's pods, the caBundle and any NetworkPolicy.

      - alert: TollgateWebhookErrors
        expr: |
          sum by (namespace) (rate(tollgate_admissions_total{result="error"}[5m]))
            / sum by (namespace) (rate(tollgate_admissions_total[5m])) > 0.01
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of reviews end in an error."
          description: Refusals do not count. Tollgate's log gives the cause, usually a failing access review.

      - alert: TollgateWebhookSlow
        expr: |
          histogram_quantile(0.99,
            sum by (namespace, le) (rate(tollgate_admission_duration_seconds_bucket[5m]))
          ) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than 1% of reviews take over half a second.
          description: Look for CPU throttling of Tollgate's pods, or an API server that is slow to review access.

      - alert: TollgateNoLeader
        expr: max by (namespace) (tollgate_leader) == 0 or absent(tollgate_leader)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of Tollgate leads, so nothing is reconciled.
          description: Check that its pods run, are scraped and can update their Lease.

      - alert: TollgateWatchFailing
        expr: max by (namespace, resource) (tollgate_watches_failing) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Tollgate cannot watch {{ $labels.resource }}.
          description: Objects that need it have reason WatchFailed. Tollgate's log gives the namespace and the cause.

      - alert: TollgateTunnelNotReady
        expr: max by (namespace) (tollgate_objects{kind="Tunnel", ready="false"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Tunnels that are not Ready: {{ $value }}."
          description: kubectl get tunnels -A gives the reason of each.

      # The gauge is 0 until a certificate is loaded.
      - alert: TollgateCertificateExpiring
        expr: min by (namespace) (tollgate_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 24 * 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The webhook's certificate expires within a week.
          description: It has not been renewed. Read Tollgate's log, or check whatever issues its files.

      - alert: TollgateProxyNearlyFull
        expr: max by (namespace) (tollgate_fullest_proxy_ratio) >= 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A Proxy is at {{ $value | humanizePercentage }} of its limit of Tunnels.
          description: Add a Proxy, and name it in the spec.proxy.name of new Tunnels.

      - alert: TollgateSettingsNotInForce
        expr: min by (namespace) (tollgate_settings_in_force) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Tollgate is not using its current settings file.
          description: The file was refused, and new pods will not start, or it needs a restart. The log says which.

      - alert: TollgateNoticesFailing
        expr: max by (namespace, notice_endpoint) (tollgate_notices_failing) > 0 or max by (namespace, notice_endpoint) (tollgate_notice_endpoint_usable) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Notices of Sessions do not reach the endpoint {{ $labels.notice_endpoint }}.
          description: Approvers may not hear of requests. Tollgate's log has the cause, and notices are kept for 72 hours.
