# Rendered from manifests/chart/templates/metrics-service.yaml by hack/render.sh.
apiVersion: v1
kind: Service
metadata:
  name: rayquota-metrics
  namespace: rayquota-system
  labels:
    app.kubernetes.io/name: rayquota
spec:
  selector:
    app.kubernetes.io/name: rayquota
  ports:
    - name: metrics
      port: 8080
      targetPort: metrics
