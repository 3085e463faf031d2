# A training job that saves its work when it is evicted. docs/notice.md says what it needs.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: resumable
  labels:
    kueue.x-k8s.io/queue-name: default
  annotations:
    rayquota.dev/eviction-notice: 2m
    rayquota.dev/burst-priority-class: spare
spec:
  entrypoint: python /code/train.py --storage /checkpoints --name resumable --min-workers 1 --max-workers 3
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
                requests: {cpu: 1, memory: 4Gi}
              volumeMounts:
                - {name: code, mountPath: /code}
                - {name: checkpoints, mountPath: /checkpoints}
          volumes:
            - {name: code, configMap: {name: resumable}}
            - {name: checkpoints, persistentVolumeClaim: {claimName: checkpoints}}
    workerGroupSpecs:
      - groupName: workers
        replicas: 3
        minReplicas: 1
        maxReplicas: 3
        rayStartParams: {num-cpus: "1"}
        template:
          spec:
            containers:
              - name: ray
                image: rayproject/ray:2.61.0
                resources:
                  requests: {cpu: 1, memory: 2Gi}
                volumeMounts:
                  - {name: checkpoints, mountPath: /checkpoints}
            volumes:
              - {name: checkpoints, persistentVolumeClaim: {claimName: checkpoints}}
