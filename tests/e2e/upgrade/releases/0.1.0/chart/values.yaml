# Rendered from config/manager by hack/render.sh.
replicas: 2
image: rayquota:0.1.0
resources:
  requests:
    cpu: 50m
    memory: 64Mi
  limits:
    memory: 1Gi

# The configuration file. A change restarts rayquota, and no Ray cluster.
config:
  featureGates:
    KubeRayAccountForRedisCleanup: true

  redisCleanup:
    # podSet: a PodSet of its own. head: raise the head's PodSet to cover it.
    placement: podSet

  # How long after its grace period a terminating pod still holds quota.
  stuckPodTimeout: 10m

  # How long a deleted cluster that waits for its jobs is kept while its dashboard does not answer.
  drainSilenceTimeout: 1h

  # Keep these three equal to the settings of the same names in Kueue's configuration.
  manageJobsWithoutQueueName: false
  managedJobsNamespaceSelector:
    matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values: [kube-system, kueue-system, rayquota-system]
  labelKeysToCopy: []

  # Keep these equal to the KubeRay operator's settings.
  kuberay:
    redisCleanup: true # ENABLE_GCS_FT_REDIS_CLEANUP
    initContainerInjection: true # ENABLE_INIT_CONTAINER_INJECTION
    headSidecarContainers: []
    workerSidecarContainers: []
