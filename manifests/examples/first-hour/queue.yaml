# A namespace and a queue of 3 CPUs for docs/first-hour.md. They share nothing with your other queues.
apiVersion: v1
kind: Namespace
metadata:
  name: first-hour
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: first-hour
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: first-hour
spec:
  namespaceSelector:
    matchLabels:
      kubernetes.io/metadata.name: first-hour
  resourceGroups:
    - coveredResources: [cpu, memory]
      flavors:
        - name: first-hour
          resources:
            - {name: cpu, nominalQuota: 3}
            - {name: memory, nominalQuota: 8Gi}
---
# A trial does not work beside a LocalQueue named `default`, so this one has another name.
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: team
  namespace: first-hour
spec:
  clusterQueue: first-hour
---
# Below every other priority, so that anything else gets this quota first.
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata:
  name: first-hour-spare
value: -1000
