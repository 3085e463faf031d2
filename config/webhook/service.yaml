# Rendered from manifests/chart/templates/webhook-service.yaml by hack/render.sh.
apiVersion: v1
kind: Service
metadata:
  name: rayquota-webhook
  namespace: rayquota-system
  labels:
    app.kubernetes.io/name: rayquota
spec:
  selector:
    app.kubernetes.io/name: rayquota
  ports:
    - name: webhook
      port: 443
      targetPort: webhook
