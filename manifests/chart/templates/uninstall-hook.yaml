{{- define "rayquota.hookMetadata" -}}
name: rayquota-uninstall
labels: {{- include "rayquota.labels" . | nindent 2 }}
annotations:
  helm.sh/hook: pre-delete
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end -}}
{{- include "rayquota.fillDefaults" . -}}
{{- if .Values.uninstallHook.enabled }}
# While the hook runs, the ServiceAccount may also stop rayquota and remove its webhook.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "rayquota.hookMetadata" . | nindent 2 }}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [rayquota]
    verbs: [get, delete]
  - apiGroups: [apps]
    resources: [deployments/scale]
    resourceNames: [rayquota]
    verbs: [patch]
  # Learn whether this is a trial.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [rayquota-config]
    verbs: [get]
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [rayquota]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [rayquota]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "rayquota.hookMetadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rayquota-uninstall
subjects:
  - {{ include "rayquota.subject" . | indent 4 | trim }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "rayquota.hookMetadata" . | nindent 2 }}
    helm.sh/hook-weight: "1"
  namespace: {{ .Release.Namespace }}
spec:
  backoffLimit: 1
  template:
    metadata:
      {{- /* Not the Deployment's label: its Services would select this pod, and `detach` would wait for it. */}}
      labels: {{- merge (dict "app.kubernetes.io/name" "rayquota-uninstall") .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "rayquota.podSpec" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: detach
          {{- include "rayquota.container" . | nindent 10 }}
          args: [detach, --uninstall, --install-namespace={{ .Release.Namespace }}]
          terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
