# Frees its cluster when it ends, and keeps its logs for a week at no quota.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: train
  labels:
    kueue.x-k8s.io/queue-name: default
spec:
  entrypoint: python -c "import ray; ray.init(); print(ray.cluster_resources())"
  deletionStrategy:
    deletionRules:
      - {policy: DeleteCluster, condition: {jobStatus: SUCCEEDED, ttlSeconds: 0}}
      - {policy: DeleteCluster, condition: {jobDeploymentStatus: Failed, ttlSeconds: 0}}
      - {policy: DeleteSelf, condition: {jobStatus: SUCCEEDED, ttlSeconds: 604800}}
      - {policy: DeleteSelf, condition: {jobDeploymentStatus: Failed, ttlSeconds: 604800}}
  rayClusterSpec:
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
