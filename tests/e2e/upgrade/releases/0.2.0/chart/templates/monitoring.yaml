{{- include "rayquota.fillDefaults" . -}}
{{- $labels := include "rayquota.labels" . | fromYaml }}
{{- range $switch, $file := dict "serviceMonitor" "files/service-monitor.yaml" "alerts" "files/alerts.yaml" }}
{{- $settings := get $.Values $switch }}
{{- if $settings.enabled }}
{{- $object := $.Files.Get $file | fromYaml }}
---
apiVersion: {{ $object.apiVersion }}
kind: {{ $object.kind }}
metadata:
  name: rayquota
  namespace: {{ $.Release.Namespace }}
  labels: {{- merge dict $labels ($settings.labels | default dict) | toYaml | nindent 4 }}
spec: {{- toYaml $object.spec | nindent 2 }}
{{- end }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: rayquota-dashboard
  namespace: {{ .Release.Namespace }}
  labels: {{- merge dict $labels (.Values.dashboard.labels | default dict) | toYaml | nindent 4 }}
data:
  rayquota.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
