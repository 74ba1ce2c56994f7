# Without the Prometheus operator, what is under `spec` is a rule file.
# The rules drop `instance` and `pod`, so that an alert keeps its identity when the leader changes.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: oplift
spec:
  groups:
    - name: oplift
      rules:
        - alert: OpliftHasNoLeader
          expr: absent(oplift_leader == 1)
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: No oplift controller is the leader, or none is scraped.
            description: Operators keep running, but nothing upgrades or repairs them, and the other alerts cannot fire.

        - alert: OpliftSubscriptionStalled
          expr: max without (instance, pod) (oplift_subscription_stalled) == 1
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: Subscription {{ $labels.subscription }} is not ready, and someone has to act.
            description: "`oplift status {{ $labels.subscription }}` gives the cause and the way out."

        - alert: OpliftSubscriptionNotReady
          expr: max without (instance, pod) (oplift_subscription_ready + oplift_subscription_stalled) == 0
          for: 30m
          labels:
            severity: warning
          annotations:
            summary: Subscription {{ $labels.subscription }} has not been ready for half an hour.
            description: "`oplift status {{ $labels.subscription }}` says what it waits for."

        - alert: OpliftUpgradeBlocked
          expr: max without (instance, pod) (oplift_subscription_blocked * oplift_subscription_ready) == 1
          for: 1h
          labels:
            severity: warning
          annotations:
            summary: The upgrade of Subscription {{ $labels.subscription }} is blocked.
            description: The installed version keeps running. `oplift plan {{ $labels.subscription }}` shows the findings.

        - alert: OpliftCatalogStale
          expr: |
            max without (instance, pod) (
              time() - oplift_catalog_fresh_timestamp_seconds > 2 * oplift_catalog_poll_interval_seconds + 3600
            )
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: Catalog {{ $labels.catalog }} has had no successful poll for {{ $value | humanizeDuration }}.
            description: New versions may be missed. `kubectl get opcat {{ $labels.catalog }} -o wide` says why.

        # Renewal is due halfway. With a --certificate-lifetime under 30 days, lower this bound.
        - alert: OpliftCertificateExpiring
          expr: min without (instance, pod) (oplift_subscription_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
          for: 1h
          labels:
            severity: critical
          annotations:
            summary: A certificate of Subscription {{ $labels.subscription }} has {{ $value | humanizeDuration }} left.
            description: Its webhooks fail once it expires. `oplift status {{ $labels.subscription }}` says what keeps it from being renewed.

        - alert: OpliftReconcilesFailing
          expr: |
            sum without (instance, pod) (rate(oplift_reconcile_errors_total[10m]))
              / sum without (instance, pod) (rate(oplift_reconcile_duration_seconds_count[10m])) > 0.25
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: "{{ $value | humanizePercentage }} of oplift's {{ $labels.kind }} reconciles fail."
            description: The API server cannot be reached, or is overloaded. The controller's log has the errors.
