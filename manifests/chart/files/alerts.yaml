# docs/monitoring.md says what to do about each.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: rayquota
  namespace: rayquota-system
spec:
  groups:
    - name: rayquota
      rules:
        - alert: RayquotaPodsUncovered
          expr: sum by (cluster_queue, namespace, reason, resource) (rayquota_resource_uncovered) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Ray pods in {{ $labels.namespace }} use more {{ $labels.resource }} than is reserved ({{ $labels.reason }})
        - alert: RayquotaPodsUnscheduled
          expr: sum by (cluster_queue, namespace, resource) (rayquota_resource_unscheduled) > 0
          # This outlasts the start of a new node.
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Ray pods in {{ $labels.namespace }} hold {{ $labels.resource }} of {{ $labels.cluster_queue }}, and have no node
        - alert: RayquotaTeardownStuck
          expr: sum by (namespace) (rayquota_stuck_pods) > 0
          for: 1m
          labels: {severity: warning}
          annotations:
            summary: Ray pods in {{ $labels.namespace }} are stuck terminating
        - alert: RayquotaLongWait
          expr: max by (cluster_queue, namespace) (rayquota_longest_wait_seconds) > 14400
          labels: {severity: info}
          annotations:
            summary: A Ray object in {{ $labels.namespace }} has waited over 4 hours for {{ $labels.cluster_queue }}
        - alert: RayquotaDown
          expr: absent(rayquota_leader == 1)
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: No rayquota leads, so no Ray object starts and no quota goes back
        - alert: RayquotaWatchBroken
          expr: rayquota_watch_broken_seconds >= 60
          labels: {severity: warning}
          annotations:
            summary: The rayquota at {{ $labels.instance }} cannot watch {{ $labels.watch }}, and so cannot lead
        - alert: RayquotaPanicked
          expr: increase(rayquota_panics_total[10m]) > 0
          labels: {severity: warning}
          annotations:
            summary: The rayquota at {{ $labels.instance }} has met a bug of its own, and its log says where
        - alert: RayquotaWebhookDown
          # The API server's own series. A restart fails calls for seconds, which `for` outlasts.
          expr: >-
            sum by (name) (increase(apiserver_admission_webhook_rejection_count{
            name=~".*rayquota.dev", error_type="calling_webhook_error"}[5m])) > 0
          for: 6m
          labels: {severity: critical}
          annotations:
            summary: The API server cannot reach {{ $labels.name }}, so Ray objects cannot be created or changed
