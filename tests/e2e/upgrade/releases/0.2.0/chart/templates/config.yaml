{{- include "rayquota.fillDefaults" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: rayquota-config
  namespace: {{ .Release.Namespace }}
  labels: {{- include "rayquota.labels" . | nindent 4 }}
data:
  config.yaml: |
    {{- include "rayquota.config" . | nindent 4 }}
