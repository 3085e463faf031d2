apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rayquota
  namespace: {{ .Release.Namespace }}
  labels: {{- include "rayquota.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [rayquota-webhook-certificates]
    verbs: [get, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [rayquota]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: rayquota
  namespace: {{ .Release.Namespace }}
  labels: {{- include "rayquota.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: rayquota
subjects:
  - kind: ServiceAccount
    name: rayquota
    namespace: {{ .Release.Namespace }}
