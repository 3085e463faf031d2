# A job of many short tasks, which takes about 20 minutes. It needs one worker, and can use four.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: sweep
  namespace: first-hour
  labels:
    rayquota.dev/queue-name: team
  annotations:
    rayquota.dev/burst-priority-class: first-hour-spare
    rayquota.dev/eviction-notice: 1m
spec:
  entrypoint: >-
    python -c "import ray, time; nap = ray.remote(lambda: time.sleep(5));
    ray.get([nap.remote() for _ in range(1000)])"
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: ray
              image: rayproject/ray:2.61.0
              resources:
                requests: {cpu: 500m, memory: 2Gi}
    workerGroupSpecs:
      - groupName: workers
        replicas: 4
        minReplicas: 1
        maxReplicas: 4
        rayStartParams: {num-cpus: "1"}
        template:
          spec:
            containers:
              - name: ray
                image: rayproject/ray:2.61.0
                resources:
                  requests: {cpu: 500m, memory: 1Gi}
