# Below every other priority, so that anything else gets this quota first.
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata:
  name: spare
value: -1000
---
# A cluster that needs no worker, and takes up to 8 while there is room.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: shrinkable
  labels:
    kueue.x-k8s.io/queue-name: default
  annotations:
    rayquota.dev/burst-priority-class: spare
spec:
  headGroupSpec:
    rayStartParams: {}
    template:
      spec:
        containers:
          - name: ray
            image: rayproject/ray:2.52.0
            resources:
              requests: {cpu: 500m, memory: 512Mi}
  workerGroupSpecs:
    - groupName: workers
      replicas: 8
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: ray
              image: rayproject/ray:2.52.0
              resources:
                requests: {cpu: 500m, memory: 512Mi}
