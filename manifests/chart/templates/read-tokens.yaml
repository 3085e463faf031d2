{{- include "rayquota.fillDefaults" . -}}
{{- if .Values.readTokens.enabled }}
# Lets rayquota ask the dashboard of a draining cluster that has token authentication. To grant it
# in some namespaces only, bind the role there with RoleBindings instead.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rayquota-read-tokens
  labels: {{- include "rayquota.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
{{- range .Values.readTokens.namespaces | default (list "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ empty . | ternary "ClusterRoleBinding" "RoleBinding" }}
metadata:
  name: rayquota-read-tokens
  {{- with . }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "rayquota.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rayquota-read-tokens
subjects:
  - {{ include "rayquota.subject" $ | indent 4 | trim }}
{{- end }}
{{- end }}
