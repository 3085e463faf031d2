# For `promtool test rules`: each alert is quiet at minute 15 while all is well, and later fires.
rule_files: [rules.json]
tests:
  - interval: 1m
    input_series:
      # The first gap is as short as a pod's replacement.
      - series: rayquota_resource_uncovered{cluster_queue="q", namespace="n", role="head", resource="cpu", reason="short"}
        values: 0x9 1x5 0x4 1x20
      - series: rayquota_stuck_pods{namespace="n"}
        values: 0x20 1x20
      - series: rayquota_longest_wait_seconds{cluster_queue="q", namespace="n"}
        values: 13000+60x40
      # The first outage is a restart.
      - series: rayquota_leader
        values: 1x13 0 0 1x4 0x20
      - series: apiserver_admission_webhook_rejection_count{name="ray.rayquota.dev", error_type="calling_webhook_error"}
        values: 0x10 3x9 4+1x20
      # The first wait is for a new node.
      - series: rayquota_resource_unscheduled{cluster_queue="q", namespace="n", role="worker", resource="cpu"}
        values: 0x3 1x11 0 1x23
      # The first break is as short as a new list.
      - series: rayquota_watch_broken_seconds{watch="pods"}
        values: 0x13 20 20 0x4 60+60x20
      - series: rayquota_panics_total
        values: 0x30 1x10
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 15m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="RayquotaPodsUncovered"}', value: 1}
          - {labels: '{alertname="RayquotaTeardownStuck"}', value: 1}
          - {labels: '{alertname="RayquotaLongWait"}', value: 1}
          - {labels: '{alertname="RayquotaDown"}', value: 1}
          - {labels: '{alertname="RayquotaWebhookDown"}', value: 1}
          - {labels: '{alertname="RayquotaPodsUnscheduled"}', value: 1}
          - {labels: '{alertname="RayquotaWatchBroken"}', value: 1}
          - {labels: '{alertname="RayquotaPanicked"}', value: 1}
