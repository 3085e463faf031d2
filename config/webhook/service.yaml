apiVersion: v1
kind: Service
metadata:
  name: rayquota-webhook
spec:
  selector:
    app.kubernetes.io/name: rayquota
  ports:
    - name: webhook
      port: 443
      targetPort: webhook
