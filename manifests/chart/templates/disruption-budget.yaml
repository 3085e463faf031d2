apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: rayquota
  namespace: {{ .Release.Namespace }}
  labels: {{- include "rayquota.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "rayquota.labels" . | nindent 6 }}
