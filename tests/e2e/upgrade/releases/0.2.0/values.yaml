# Every value of the released chart, away from its default.
image: {repository: mirror/rayquota, tag: old}
imagePullPolicy: Always
imagePullSecrets: [{name: mirror}]
replicas: 3
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 2Gi}
nodeSelector: {pool: system}
tolerations: [{key: system, operator: Exists}]
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: spot, operator: DoesNotExist}]}]
topologySpreadConstraints: [{maxSkew: 2, topologyKey: zone, whenUnsatisfiable: DoNotSchedule}]
priorityClassName: system-cluster-critical
podLabels: {team: platform}
podAnnotations: {note: text}
podSecurityContext: {runAsUser: 1234}
securityContext: {runAsGroup: 1234}
logLevel: debug
extraArgs: [--log-format=json]
extraEnv: [{name: NO_PROXY, value: localhost}]
hostNetwork: true
ports: {webhook: 19443, metrics: 18080, probes: 18081}
webhook:
  namespaceSelector: {matchExpressions: [{key: legacy, operator: DoesNotExist}]}
certManager:
  enabled: true
  issuerRef: {kind: ClusterIssuer, name: site}
networkPolicy:
  enabled: true
  webhookFrom: [{ipBlock: {cidr: 192.0.2.0/24}}]
  metricsFrom: [{namespaceSelector: {matchLabels: {role: monitoring}}}]
serviceMonitor: {enabled: true, labels: {release: monitors}}
alerts: {enabled: true, labels: {release: alerts}}
dashboard: {enabled: true, labels: {release: dashboards}}
readTokens: {enabled: true, namespaces: [team-a]}
uninstallHook: {enabled: false}
config:
  featureGates:
    KubeRayAccountForRedisCleanup: false
  redisCleanup:
    placement: head
  stuckPodTimeout: 5m
  drainSilenceTimeout: 2h
  podsReadyAfterStart: all
  wrapperKinds: [Wrapper.example.com]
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
