# Rendered from config/read-tokens by hack/render.sh.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: rayquota
  name: rayquota-read-tokens
rules:
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/name: rayquota
  name: rayquota-read-tokens
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rayquota-read-tokens
subjects:
- kind: ServiceAccount
  name: rayquota
  namespace: rayquota-system
