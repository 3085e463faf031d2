apiVersion: v1
kind: Service
metadata:
  name: rayquota-metrics
  namespace: {{ .Release.Namespace }}
  labels: {{- include "rayquota.labels" . | nindent 4 }}
spec:
  selector: {{- include "rayquota.labels" . | nindent 4 }}
  ports:
    - name: metrics
      port: 8080
      targetPort: metrics
