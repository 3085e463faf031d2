apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rayquota
rules:
  # Delete: the cluster of a RayJob that is deleted, or evicted after it has ended; a cluster that
  # has drained; what the policy of a stopped job names.
  - apiGroups: [ray.io]
    resources: [rayclusters, rayjobs]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [ray.io]
    resources: [rayservices]
    verbs: [get, list, watch, patch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads/status]
    verbs: [patch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [localqueues]
    verbs: [get, list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [resourceflavors, workloadpriorityclasses, admissionchecks]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [limitranges]
    verbs: [list, watch]
  # Patch: lift scheduling gates. Delete: evicted pods that KubeRay does not remove.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch, delete]
  # Suspend a submitter that has outlived its job.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [get, create]
  # Learn how many PodSets a Workload may have.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [workloads.kueue.x-k8s.io]
    verbs: [get]
  # Publish the webhook's certificate.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [rayquota]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rayquota
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rayquota
subjects:
  - kind: ServiceAccount
    name: rayquota
    namespace: rayquota-system
