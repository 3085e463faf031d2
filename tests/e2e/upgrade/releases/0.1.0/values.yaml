# Every value of the released chart, away from its default.
replicas: 3
image: mirror/rayquota:old
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 2Gi}
config:
  featureGates:
    KubeRayAccountForRedisCleanup: false
  redisCleanup:
    placement: head
  stuckPodTimeout: 5m
  drainSilenceTimeout: 2h
  manageJobsWithoutQueueName: true
  managedJobsNamespaceSelector:
    matchExpressions:
      - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}
  labelKeysToCopy: [team]
  kuberay:
    redisCleanup: false
    initContainerInjection: false
    headSidecarContainers:
      - {name: logs, resources: {requests: {cpu: 100m}}}
    workerSidecarContainers:
      - {name: logs, resources: {requests: {cpu: 300m}}}
