# Rendered from config/manager/config.yaml by hack/render.sh.
trial: true
# Read at start: after a change, restart the Deployment. No Ray cluster restarts with it.
featureGates:
  KubeRayAccountForRedisCleanup: true

redisCleanup:
  # podSet: a PodSet of its own. head: raise the head's PodSet to cover it.
  # auto: head on a topology flavor, with node provisioning or under a LimitRange's minimum.
  placement: auto

# How long after its grace period a terminating pod still holds quota.
stuckPodTimeout: 10m

# How long a deleted cluster that waits for its jobs is kept while its dashboard does not answer.
drainSilenceTimeout: 1h

# The longest notice that evicted pods may get. Whoever preempts them waits that long, and so does its queue.
maxEvictionNotice: 5m

# Which pods must stay ready once a cluster has started, for Kueue not to evict it: head or all.
podsReadyAfterStart: head

# A Ray object that one of these owns runs on its owner's Workload.
wrapperKinds: [AppWrapper.workload.codeflare.dev]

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
