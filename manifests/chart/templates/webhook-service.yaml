apiVersion: v1
kind: Service
metadata:
  name: rayquota-webhook
  namespace: {{ .Release.Namespace }}
  labels: {{- include "rayquota.labels" . | nindent 4 }}
spec:
  selector: {{- include "rayquota.labels" . | nindent 4 }}
  ports:
    - name: webhook
      port: 443
      targetPort: webhook
