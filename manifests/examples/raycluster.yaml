# A fault-tolerant cluster. It needs a Redis at redis:6379.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: first
  labels:
    kueue.x-k8s.io/queue-name: default
spec:
  gcsFaultToleranceOptions:
    redisAddress: redis:6379
  headGroupSpec:
    rayStartParams: {}
    template:
      spec:
        containers:
          - name: ray
            image: rayproject/ray:2.52.0
            resources:
              requests: {cpu: 1, memory: 512Mi}
  workerGroupSpecs:
    - groupName: workers
      replicas: 1
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: ray
              image: rayproject/ray:2.52.0
              resources:
                requests: {cpu: 1, memory: 512Mi}
