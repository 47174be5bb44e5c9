# Each alert has an entry in docs/runbook.md. Without the Prometheus Operator, what follows `spec:` is a rule file.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: levee
  namespace: levee-system
  labels: {app.kubernetes.io/name: levee, app.kubernetes.io/instance: levee}
spec:
  groups:
    - name: levee
      rules:
        - alert: LeveeDown
          expr: absent(levee_build_info)
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: No replica of levee is running. Under a policy evictions pass unjudged, and under a written budget they fail.
        - alert: LeveeUnreachable
          expr: sum by (name) (rate(apiserver_admission_webhook_rejection_count{name=~".+[.]levee[.]dev", error_type="calling_webhook_error"}[5m])) > 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: The API server refuses requests because it cannot call {{ $labels.name }}.
        - alert: LeveeSwitchedOff
          expr: max by (stage) (levee_webhook_entries) == 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: The {{ $labels.stage }} webhook configuration is missing or empty, so levee is not asked.
        - alert: LeveeSingleReplica
          expr: count(levee_build_info) == 1
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: Only one replica of levee is running.
        - alert: LeveeNoLeader
          expr: max(levee_leader) == 0
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: No replica of levee leads, so its controllers stand still.
        - alert: LeveeWatchStale
          expr: levee_watch_age_seconds > 300
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: The watch of {{ $labels.resource }} on {{ $labels.pod }} may be missing changes.
        - alert: LeveeSlowReviews
          expr: histogram_quantile(0.99, sum by (path, le) (rate(levee_review_duration_seconds_bucket[5m]))) > 2
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: One review in a hundred on {{ $labels.path }} takes over two seconds.
        - alert: LeveeCertificateExpiring
          expr: (levee_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
          for: 15m
          labels: {severity: critical}
          annotations:
            summary: The certificate that {{ $labels.pod }} serves expires within a week.
        - alert: LeveePassesFailing
          expr: sum by (controller) (increase(levee_passes_total{result="failed"}[15m])) > 0
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: Reconciles of the {{ $labels.controller }} controller keep failing.
    - name: levee-budgets
      rules:
        - alert: LeveeViewStale
          expr: levee_budget_view_stale == 1
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.pod }} refuses guarded requests because a watch is cut off."
        - alert: LeveeBudgetWritesFailing
          expr: sum(rate(levee_budget_writes_total{result="failed"}[5m])) > 0
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: levee cannot record disruptions, so it refuses them.
        - alert: LeveeDisruptionsLapsing
          expr: sum(increase(levee_budget_lapses_total[10m])) > 0
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: Deletes or evictions that levee admits keep not happening.
        - alert: LeveeEvictionForced
          expr: sum(increase(levee_budget_forced_total[30m])) > 0
          labels: {severity: warning}
          annotations:
            summary: A deadline has let an eviction go beyond a budget's limit.
        - alert: LeveeDrainWaiting
          expr: max by (namespace) (levee_eviction_wait_seconds) > 600
          labels: {severity: warning}
          annotations:
            summary: A drain has waited for over ten minutes for a pod in {{ $labels.namespace }}.
        - alert: LeveeBudgetFault
          expr: max by (namespace, budget) (levee_budget_fault) == 1
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Budget {{ $labels.namespace }}/{{ $labels.budget }} is invalid or cannot be sized.
        - alert: LeveeBudgetBelowDesired
          expr: max by (namespace, budget) (levee_budget_desired - levee_budget_available) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Budget {{ $labels.namespace }}/{{ $labels.budget }} has fewer available pods than it asks for.
        - alert: LeveeBudgetExhausted
          expr: max by (namespace, budget) (levee_budget_shut)
          for: 1h
          labels: {severity: info}
          annotations:
            summary: Budget {{ $labels.namespace }}/{{ $labels.budget }} has allowed no disruption for an hour.
    - name: levee-control-plane
      rules:
        - alert: LeveeRolloutHeld
          expr: sum by (reason) (levee_rollouts_held{reason=~"NoEligibleDomain|Unhealthy|GaveUp"}) > 0
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: A control plane needs a rollout that is held by {{ $labels.reason }}.
        - alert: LeveeRolloutStalled
          expr: sum(levee_rollouts_open) > 0 unless sum(increase(levee_rollouts_finished_total[10m])) > 0
          for: 2h
          labels: {severity: warning}
          annotations:
            summary: Control-plane rollouts have been open for two hours, and none has ended.
    - name: levee-extensions
      rules:
        - alert: LeveeSeedsFailing
          expr: max(levee_extensions_failing_seeds) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: A fault keeps levee from removing installations on some Seeds.
    - name: levee-chaos
      rules:
        - alert: LeveeChaosLaunchesRefused
          expr: sum(increase(levee_chaos_launches_total{result="refused"}[30m])) > 0
          for: 1m
          labels: {severity: info}
          annotations:
            summary: Scenario pods could not be launched.
