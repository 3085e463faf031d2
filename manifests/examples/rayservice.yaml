# Grows as its autoscaler asks, as far as the queue has room. Put your application in the image.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: serve
  labels:
    kueue.x-k8s.io/queue-name: default
spec:
  serveConfigV2: |
    applications:
      - name: app
        import_path: app:main
  rayClusterConfig:
    enableInTreeAutoscaling: true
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
