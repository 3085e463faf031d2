# Rendered from manifests/chart/templates/cluster-role.yaml by hack/render.sh.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rayquota
  labels:
    app.kubernetes.io/name: rayquota
rules:
  # Delete: the cluster of a RayJob that is deleted, or evicted after it has ended; a cluster that
  # has drained; what the policy of a stopped job names; what Kueue's afterDeactivatedByKueue names.
  # Create: only dry runs, which show what Kueue's built-in integration would do.
  - apiGroups: [ray.io]
    resources: [rayclusters, rayjobs, rayservices]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads/status]
    verbs: [patch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [localqueues, clusterqueues, workloadpriorityclasses]
    verbs: [get, list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [cohorts, resourceflavors, admissionchecks]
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
  # KubeRay says only in an event that it rejects a RayCluster.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # Learn how many PodSets a Workload may have, and which KubeRay this is.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [workloads.kueue.x-k8s.io, rayservices.ray.io]
    verbs: [get]
  # Find Kueue, and follow its settings.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    verbs: [list]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kueue-manager-config]
    verbs: [get]
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [kueue-controller-manager]
    verbs: [get]
  # Find KubeRay's operator in any namespace, to check its release and its gates.
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [kuberay-operator]
    verbs: [list]
  # Tell a wrapper's controller from a user who forges an owner reference.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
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
  labels:
    app.kubernetes.io/name: rayquota
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rayquota
subjects:
  - kind: ServiceAccount
    name: rayquota
    namespace: rayquota-system
