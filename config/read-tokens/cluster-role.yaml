# Rendered from manifests/chart/templates/read-tokens.yaml by hack/render.sh.
# Lets rayquota ask the dashboard of a draining cluster that has token authentication. To grant it
# in some namespaces only, bind the role there with RoleBindings instead.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rayquota-read-tokens
  labels:
    app.kubernetes.io/name: rayquota
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rayquota-read-tokens
  labels:
    app.kubernetes.io/name: rayquota
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rayquota-read-tokens
subjects:
  - kind: ServiceAccount
    name: rayquota
    namespace: rayquota-system
