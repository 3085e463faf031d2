apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: rayquota
  namespace: rayquota-system
spec:
  # Makes it job="rayquota".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: rayquota
  endpoints:
    - port: metrics
      # Keeps `namespace` the Ray object's, not rayquota's own.
      honorLabels: true
