# What --admission=embedded needs on top of the default installation.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rayquota-embedded
rules:
  - apiGroups: [kueue.x-k8s.io]
    resources: [clusterqueues/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rayquota-embedded
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rayquota-embedded
subjects:
  - kind: ServiceAccount
    name: rayquota
    namespace: rayquota-system
