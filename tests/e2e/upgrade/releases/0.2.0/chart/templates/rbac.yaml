{{- /* The rules are those of config/rbac, which hack/render.sh copies into files/. */ -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rayquota
  namespace: {{ .Release.Namespace }}
  labels: {{- include "rayquota.labels" . | nindent 4 }}
{{- range $kind, $file := dict "ClusterRole" "files/cluster-role.yaml" "Role" "files/role.yaml" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: rayquota
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
  labels: {{- include "rayquota.labels" $ | nindent 4 }}
rules: {{- ($.Files.Get $file | splitList "\n---\n" | first | fromYaml).rules | toYaml | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: rayquota
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
  labels: {{- include "rayquota.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: rayquota
subjects:
  - {{ include "rayquota.subject" $ | indent 4 | trim }}
{{- end }}
{{- range .Files.Get "files/view-roles.yaml" | splitList "\n---\n" }}
---
{{ merge (fromYaml .) (dict "metadata" (dict "labels" (include "rayquota.labels" $ | fromYaml))) | toYaml }}
{{- end }}
