# Rendered from manifests/chart/templates/disruption-budget.yaml by hack/render.sh.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: rayquota
  namespace: rayquota-system
  labels:
    app.kubernetes.io/name: rayquota
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: rayquota
