# Someone else's cluster, which needs 1 CPU. It has Kueue's usual label, and knows nothing of rayquota.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: newcomer
  namespace: first-hour
  labels:
    kueue.x-k8s.io/queue-name: team
spec:
  headGroupSpec:
    # Kueue's built-in webhook turns a missing one into null, which the API server refuses.
    rayStartParams: {}
    template:
      spec:
        containers:
          - name: ray
            image: rayproject/ray:2.61.0
            resources:
              requests: {cpu: 1, memory: 2Gi}
