apiVersion: v1
kind: Service
metadata:
  name: rayquota-metrics
spec:
  selector:
    app.kubernetes.io/name: rayquota
  ports:
    - name: metrics
      port: 8080
      targetPort: metrics
