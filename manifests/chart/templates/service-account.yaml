apiVersion: v1
kind: ServiceAccount
metadata:
  name: rayquota
  namespace: {{ .Release.Namespace }}
  labels: {{- include "rayquota.labels" . | nindent 4 }}
