# Run by .ci/alerts. For each alert: series that must raise it, then series that come close and must not.
rule_files: [rules.yaml]
tests:
  - interval: 1m
    input_series: []
    alert_rule_test:
      - alertname: LeveeDown
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica of levee is running. Under a policy evictions pass unjudged, and under a written budget they fail.
  - interval: 1m
    input_series:
      - {series: 'levee_build_info{pod="a"}', values: 1x200}
    alert_rule_test: [{alertname: LeveeDown, eval_time: 70m}]

  - interval: 1m
    input_series:
      - {series: 'apiserver_admission_webhook_rejection_count{name="guarded-pods.levee.dev", error_type="calling_webhook_error"}', values: 0+1x200}
      - {series: 'apiserver_admission_webhook_rejection_count{name="guarded-evictions.levee.dev", error_type="calling_webhook_error"}', values: 0+1x200}
      - {series: 'apiserver_admission_webhook_rejection_count{name="guarded-deletes.levee.dev", error_type="calling_webhook_error"}', values: 0+1x200}
      - {series: 'apiserver_admission_webhook_rejection_count{name="guarded-updates.levee.dev", error_type="calling_webhook_error"}', values: 0+1x200}
      - {series: 'apiserver_admission_webhook_rejection_count{name="guarded-resizes.levee.dev", error_type="calling_webhook_error"}', values: 0+1x200}
    alert_rule_test:
      - alertname: LeveeUnreachable
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: critical, name: guarded-pods.levee.dev}
            exp_annotations:
              summary: The API server refuses requests because it cannot call guarded-pods.levee.dev.
          - exp_labels: {severity: critical, name: guarded-evictions.levee.dev}
            exp_annotations:
              summary: The API server refuses requests because it cannot call guarded-evictions.levee.dev.
          - exp_labels: {severity: critical, name: guarded-deletes.levee.dev}
            exp_annotations:
              summary: The API server refuses requests because it cannot call guarded-deletes.levee.dev.
          - exp_labels: {severity: critical, name: guarded-updates.levee.dev}
            exp_annotations:
              summary: The API server refuses requests because it cannot call guarded-updates.levee.dev.
          - exp_labels: {severity: critical, name: guarded-resizes.levee.dev}
            exp_annotations:
              summary: The API server refuses requests because it cannot call guarded-resizes.levee.dev.
  - interval: 1m
    input_series:
      - {series: 'apiserver_admission_webhook_rejection_count{name="guarded-pods.levee.dev", error_type="no_error"}', values: 0+1x200}
    alert_rule_test: [{alertname: LeveeUnreachable, eval_time: 70m}]

  - interval: 1m
    input_series:
      - {series: 'levee_webhook_entries{stage="validating"}', values: 0x200}
    alert_rule_test:
      - alertname: LeveeSwitchedOff
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, stage: validating}
            exp_annotations:
              summary: The validating webhook configuration is missing or empty, so levee is not asked.
  - interval: 1m
    input_series:
      - {series: 'levee_webhook_entries{stage="mutating"}', values: 1x200}
    alert_rule_test: [{alertname: LeveeSwitchedOff, eval_time: 70m}]

  - interval: 1m
    input_series:
      - {series: 'levee_build_info{pod="a"}', values: 1x200}
    alert_rule_test:
      - alertname: LeveeSingleReplica
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Only one replica of levee is running.
  - interval: 1m
    input_series:
      - {series: 'levee_build_info{pod="a"}', values: 1x200}
      - {series: 'levee_build_info{pod="b"}', values: 1x200}
    alert_rule_test: [{alertname: LeveeSingleReplica, eval_time: 70m}]

  - interval: 1m
    input_series:
      - {series: 'levee_leader{pod="a"}', values: 0x200}
    alert_rule_test:
      - alertname: LeveeNoLeader
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica of levee leads, so its controllers stand still.
  - interval: 1m
    input_series:
      - {series: 'levee_leader{pod="a"}', values: 0x200}
      - {series: 'levee_leader{pod="b"}', values: 1x200}
    alert_rule_test: [{alertname: LeveeNoLeader, eval_time: 70m}]

  - interval: 1m
    input_series:
      - {series: 'levee_watch_age_seconds{pod="a", resource="pods"}', values: 0+60x200}
    alert_rule_test:
      - alertname: LeveeWatchStale
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, pod: a, resource: pods}
            exp_annotations:
              summary: The watch of pods on a may be missing changes.
  - interval: 1m
    input_series:
      - {series: 'levee_watch_age_seconds{pod="b", resource="pods"}', values: 59x200}
    alert_rule_test: [{alertname: LeveeWatchStale, eval_time: 70m}]

  - interval: 1m
    input_series:
      - {series: 'levee_review_duration_seconds_bucket{path="/slow", le="2.048"}', values: 0+90x200}
      - {series: 'levee_review_duration_seconds_bucket{path="/slow", le="4.096"}', values: 0+100x200}
      - {series: 'levee_review_duration_seconds_bucket{path="/slow", le="+Inf"}', values: 0+100x200}
    alert_rule_test:
      - alertname: LeveeSlowReviews
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, path: /slow}
            exp_annotations:
              summary: One review in a hundred on /slow takes over two seconds.
  - interval: 1m
    input_series:
      - {series: 'levee_review_duration_seconds_bucket{path="/quick", le="1.024"}', values: 0+100x200}
      - {series: 'levee_review_duration_seconds_bucket{path="/quick", le="+Inf"}', values: 0+100x200}
    alert_rule_test: [{alertname: LeveeSlowReviews, eval_time: 70m}]

  - interval: 1m
    input_series:
      - {series: 'levee_certificate_expiry_timestamp_seconds{pod="a"}', values: 500000x200}
    alert_rule_test:
      - alertname: LeveeCertificateExpiring
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: critical, pod: a}
            exp_annotations:
              summary: The certificate that a serves expires within a week.
  - interval: 1m
    input_series:
      - {series: 'levee_certificate_expiry_timestamp_seconds{pod="b"}', values: 2592000x200}
      - {series: 'levee_certificate_expiry_timestamp_seconds{pod="starting"}', values: 0x200}
    alert_rule_test: [{alertname: LeveeCertificateExpiring, eval_time: 70m}]

  - interval: 1m
    input_series:
      - {series: 'levee_passes_total{controller="placement", result="failed"}', values: 0+1x200}
    alert_rule_test:
      - alertname: LeveePassesFailing
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, controller: placement}
            exp_annotations:
              summary: Reconciles of the placement controller keep failing.
  - interval: 1m
    input_series:
      - {series: 'levee_passes_total{controller="extensions", result="conflict"}', values: 0+9x200}
    alert_rule_test: [{alertname: LeveePassesFailing, eval_time: 70m}]

  - interval: 1m
    input_series:
      - {series: 'levee_budget_view_stale{pod="a"}', values: 1x200}
    alert_rule_test:
      - alertname: LeveeViewStale
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: critical, pod: a}
            exp_annotations:
              summary: a refuses guarded requests because a watch is cut off.
  - interval: 1m
    input_series:
      - {series: 'levee_budget_view_stale{pod="b"}', values: 0x200}
    alert_rule_test: [{alertname: LeveeViewStale, eval_time: 70m}]

  - interval: 1m
    input_series:
      - {series: 'levee_budget_writes_total{result="failed"}', values: 0+1x200}
    alert_rule_test:
      - alertname: LeveeBudgetWritesFailing
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: levee cannot record disruptions, so it refuses them.
  - interval: 1m
    input_series:
      - {series: 'levee_budget_writes_total{result="conflict"}', values: 0+9x200}
    alert_rule_test: [{alertname: LeveeBudgetWritesFailing, eval_time: 70m}]

  - interval: 1m
    input_series:
      - {series: 'levee_budget_lapses_total{pod="a"}', values: 0+1x200}
    alert_rule_test:
      - alertname: LeveeDisruptionsLapsing
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Deletes or evictions that levee admits keep not happening.
  - interval: 1m
    input_series:
      - {series: 'levee_budget_lapses_total{pod="b"}', values: 4x200}
    alert_rule_test: [{alertname: LeveeDisruptionsLapsing, eval_time: 70m}]

  - interval: 1m
    input_series:
      - {series: 'levee_budget_forced_total{pod="a"}', values: 0x68 1x100}
    alert_rule_test:
      - alertname: LeveeEvictionForced
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A deadline has let an eviction go beyond a budget's limit.
  - interval: 1m
    input_series:
      - {series: 'levee_budget_forced_total{pod="a"}', values: 0x30 1x100}
    alert_rule_test: [{alertname: LeveeEvictionForced, eval_time: 70m}]

  - interval: 1m
    input_series:
      - {series: 'levee_budget_fault{namespace="shop", budget="web", pod="a"}', values: 1x200}
      - {series: 'levee_budget_fault{namespace="shop", budget="web", pod="b"}', values: 1x200}
    alert_rule_test:
      - alertname: LeveeBudgetFault
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, budget: web}
            exp_annotations:
              summary: Budget shop/web is invalid or cannot be sized.
  - interval: 1m
    input_series:
      - {series: 'levee_budget_fault{namespace="shop", budget="db"}', values: 0x200}
    alert_rule_test: [{alertname: LeveeBudgetFault, eval_time: 70m}]

  - interval: 1m
    input_series:
      - {series: 'levee_budget_desired{namespace="shop", budget="web"}', values: 3x200}
      - {series: 'levee_budget_available{namespace="shop", budget="web"}', values: 2x200}
    alert_rule_test:
      - alertname: LeveeBudgetBelowDesired
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, budget: web}
            exp_annotations:
              summary: Budget shop/web has fewer available pods than it asks for.
  - interval: 1m
    input_series:
      - {series: 'levee_budget_desired{namespace="shop", budget="db"}', values: 3x200}
      - {series: 'levee_budget_available{namespace="shop", budget="db"}', values: 3x200}
    alert_rule_test: [{alertname: LeveeBudgetBelowDesired, eval_time: 70m}]

  - interval: 1m
    input_series:
      - {series: 'levee_budget_allowed{namespace="shop", budget="web"}', values: 0x200}
      - {series: 'levee_budget_shut{namespace="shop", budget="web"}', values: 1x200}
    alert_rule_test:
      - alertname: LeveeBudgetExhausted
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: info, namespace: shop, budget: web}
            exp_annotations:
              summary: Budget shop/web has allowed no disruption for an hour.
  - interval: 1m
    input_series:
      - {series: 'levee_budget_allowed{namespace="shop", budget="surging"}', values: 0x200}
      - {series: 'levee_budget_desired{namespace="shop", budget="surging"}', values: 1x200}
    alert_rule_test: [{alertname: LeveeBudgetExhausted, eval_time: 70m}]

  - interval: 1m
    input_series:
      - {series: 'levee_eviction_wait_seconds{namespace="shop"}', values: 0+60x200}
    alert_rule_test:
      - {alertname: LeveeDrainWaiting, eval_time: 9m}
      - alertname: LeveeDrainWaiting
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop}
            exp_annotations:
              summary: A drain has waited for over ten minutes for a pod in shop.

  - interval: 1m
    input_series:
      - {series: 'levee_rollouts_held{reason="GaveUp"}', values: 1x200}
    alert_rule_test:
      - alertname: LeveeRolloutHeld
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, reason: GaveUp}
            exp_annotations:
              summary: A control plane needs a rollout that is held by GaveUp.
  - interval: 1m
    input_series:
      - {series: 'levee_rollouts_held{reason="FleetLimit"}', values: 4x200}
    alert_rule_test: [{alertname: LeveeRolloutHeld, eval_time: 70m}]

  - interval: 1m
    input_series:
      - {series: 'levee_rollouts_open', values: 1x200}
    alert_rule_test:
      - alertname: LeveeRolloutStalled
        eval_time: 150m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Control-plane rollouts have been open for two hours, and none has ended.
  - interval: 1m
    input_series:
      - {series: 'levee_rollouts_open', values: 1x200}
      - {series: 'levee_rollouts_finished_total{outcome="Converged"}', values: 0x100 1x100}
    alert_rule_test: [{alertname: LeveeRolloutStalled, eval_time: 150m}]

  - interval: 1m
    input_series:
      - {series: 'levee_extensions_failing_seeds{pod="a"}', values: 2x200}
    alert_rule_test:
      - alertname: LeveeSeedsFailing
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A fault keeps levee from removing installations on some Seeds.
  - interval: 1m
    input_series:
      - {series: 'levee_extensions_failing_seeds{pod="b"}', values: 0x200}
    alert_rule_test: [{alertname: LeveeSeedsFailing, eval_time: 70m}]

  - interval: 1m
    input_series:
      - {series: 'levee_chaos_launches_total{result="refused"}', values: 0+1x200}
    alert_rule_test:
      - alertname: LeveeChaosLaunchesRefused
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              summary: Scenario pods could not be launched.
  - interval: 1m
    input_series:
      - {series: 'levee_chaos_launches_total{result="created"}', values: 0+1x200}
    alert_rule_test: [{alertname: LeveeChaosLaunchesRefused, eval_time: 70m}]
