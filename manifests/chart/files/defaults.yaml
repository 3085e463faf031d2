# README.md has these values as a table.

# Not a setting. It rises when a release adds values, which `helm upgrade --reuse-values` would hide.
valuesRevision: 2

# Runs beside Kueue's built-in Ray integration, and manages only objects with the label rayquota.dev/queue-name.
trial: false

# A whole reference, as one string, also works.
image:
  repository: rayquota
  # Empty means the chart's appVersion.
  tag: ""
  # sha256:..., which wins over the tag.
  digest: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2
resources:
  requests:
    cpu: 50m
    memory: 64Mi
  limits:
    memory: 1Gi

nodeSelector: {}
tolerations: []
affinity: {}
# A constraint with no labelSelector selects rayquota's pods.
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
priorityClassName: ""

podLabels: {}
podAnnotations: {}
# No runAsUser: the image names one, and OpenShift assigns its own.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

logLevel: info
extraArgs: []
extraEnv: []

# For clusters whose API server cannot reach pod addresses.
hostNetwork: false
ports:
  webhook: 9443
  metrics: 8080
  probes: 8081

webhook:
  # Narrows the namespaces that the webhook sees, and those that rayquota manages with them.
  namespaceSelector: {}

certManager:
  enabled: false
  # Empty means a CA of the chart's own.
  issuerRef: {}

networkPolicy:
  enabled: false
  # NetworkPolicy peers. An empty list admits everyone to that port.
  webhookFrom: []
  metricsFrom: []

serviceMonitor:
  enabled: false
  labels: {}
alerts:
  enabled: false
  labels: {}
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

# Lets rayquota get Secrets, to ask the dashboard of a draining cluster that has token authentication.
readTokens:
  enabled: false
  # Empty means all.
  namespaces: []

# Runs `rayquota detach --uninstall` before Helm deletes anything.
uninstallHook:
  enabled: true

# The configuration file. A change restarts rayquota, and no Ray cluster.
config:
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
