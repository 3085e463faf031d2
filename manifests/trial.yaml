# Rendered from config/trial by hack/render.sh.
apiVersion: v1
kind: Namespace
metadata:
  labels:
    app.kubernetes.io/name: rayquota
    pod-security.kubernetes.io/enforce: restricted
  name: rayquota-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  labels:
    app.kubernetes.io/name: rayquota
  name: rayquota
  namespace: rayquota-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/name: rayquota
  name: rayquota
  namespace: rayquota-system
rules:
- apiGroups:
  - ""
  resourceNames:
  - rayquota-webhook-certificates
  resources:
  - secrets
  verbs:
  - get
  - patch
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
- apiGroups:
  - coordination.k8s.io
  resourceNames:
  - rayquota
  resources:
  - leases
  verbs:
  - get
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: rayquota
  name: rayquota
rules:
- apiGroups:
  - ray.io
  resources:
  - rayclusters
  - rayjobs
  - rayservices
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - workloads
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - workloads/status
  verbs:
  - patch
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - localqueues
  - clusterqueues
  - workloadpriorityclasses
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - cohorts
  - resourceflavors
  - admissionchecks
  verbs:
  - list
  - watch
- apiGroups:
  - scheduling.k8s.io
  resources:
  - priorityclasses
  verbs:
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - namespaces
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - limitranges
  verbs:
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - list
  - watch
  - patch
  - delete
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - patch
- apiGroups:
  - events.k8s.io
  resources:
  - events
  verbs:
  - get
  - create
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - list
- apiGroups:
  - apiextensions.k8s.io
  resourceNames:
  - workloads.kueue.x-k8s.io
  - rayservices.ray.io
  resources:
  - customresourcedefinitions
  verbs:
  - get
- apiGroups:
  - admissionregistration.k8s.io
  resources:
  - validatingwebhookconfigurations
  verbs:
  - list
- apiGroups:
  - ""
  resourceNames:
  - kueue-manager-config
  resources:
  - configmaps
  verbs:
  - get
- apiGroups:
  - apps
  resourceNames:
  - kueue-controller-manager
  resources:
  - deployments
  verbs:
  - get
- apiGroups:
  - apps
  resourceNames:
  - kuberay-operator
  resources:
  - deployments
  verbs:
  - list
- apiGroups:
  - authorization.k8s.io
  resources:
  - subjectaccessreviews
  verbs:
  - create
- apiGroups:
  - admissionregistration.k8s.io
  resourceNames:
  - rayquota
  resources:
  - mutatingwebhookconfigurations
  verbs:
  - get
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: rayquota
    rbac.authorization.k8s.io/aggregate-to-view: "true"
  name: rayquota-view
rules:
- apiGroups:
  - ray.io
  resources:
  - rayclusters
  - rayjobs
  - rayservices
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - workloads
  - localqueues
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - visibility.kueue.x-k8s.io
  resources:
  - localqueues/pendingworkloads
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: rayquota
    rbac.authorization.k8s.io/aggregate-to-view: "true"
  name: rayquota-view-queues
rules:
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - clusterqueues
  - cohorts
  - resourceflavors
  - workloadpriorityclasses
  - admissionchecks
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - scheduling.k8s.io
  resources:
  - priorityclasses
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - namespaces
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/name: rayquota
  name: rayquota
  namespace: rayquota-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: rayquota
subjects:
- kind: ServiceAccount
  name: rayquota
  namespace: rayquota-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/name: rayquota
  name: rayquota
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rayquota
subjects:
- kind: ServiceAccount
  name: rayquota
  namespace: rayquota-system
---
apiVersion: v1
data:
  config.yaml: |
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
kind: ConfigMap
metadata:
  labels:
    app.kubernetes.io/name: rayquota
  name: rayquota-config
  namespace: rayquota-system
---
apiVersion: v1
kind: Secret
metadata:
  labels:
    app.kubernetes.io/name: rayquota
  name: rayquota-webhook-certificates
  namespace: rayquota-system
---
apiVersion: v1
kind: Service
metadata:
  labels:
    app.kubernetes.io/name: rayquota
  name: rayquota-metrics
  namespace: rayquota-system
spec:
  ports:
  - name: metrics
    port: 8080
    targetPort: metrics
  selector:
    app.kubernetes.io/name: rayquota
---
apiVersion: v1
kind: Service
metadata:
  labels:
    app.kubernetes.io/name: rayquota
  name: rayquota-webhook
  namespace: rayquota-system
spec:
  ports:
  - name: webhook
    port: 443
    targetPort: webhook
  selector:
    app.kubernetes.io/name: rayquota
---
apiVersion: apps/v1
kind: Deployment
metadata:
  labels:
    app.kubernetes.io/name: rayquota
  name: rayquota
  namespace: rayquota-system
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: rayquota
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  template:
    metadata:
      annotations:
        rayquota.dev/trial: "true"
      labels:
        app.kubernetes.io/name: rayquota
    spec:
      containers:
      - args:
        - run
        - --config=/etc/rayquota/config.yaml
        - --namespace=rayquota-system
        - --webhook-bind-address=:9443
        - --metrics-bind-address=:8080
        - --health-probe-bind-address=:8081
        - --log-format=json
        - --log-level=info
        - --shutdown-delay=5s
        image: rayquota:0.3.0
        imagePullPolicy: IfNotPresent
        livenessProbe:
          httpGet:
            path: /healthz
            port: probes
          timeoutSeconds: 5
        name: rayquota
        ports:
        - containerPort: 9443
          name: webhook
        - containerPort: 8080
          name: metrics
        - containerPort: 8081
          name: probes
        readinessProbe:
          httpGet:
            path: /readyz
            port: probes
          periodSeconds: 2
          timeoutSeconds: 5
        resources:
          limits:
            memory: 1Gi
          requests:
            cpu: 50m
            memory: 64Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        volumeMounts:
        - mountPath: /etc/rayquota
          name: config
          readOnly: true
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      serviceAccountName: rayquota
      topologySpreadConstraints:
      - labelSelector:
          matchLabels:
            app.kubernetes.io/name: rayquota
        maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
      volumes:
      - configMap:
          name: rayquota-config
        name: config
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  labels:
    app.kubernetes.io/name: rayquota
  name: rayquota
  namespace: rayquota-system
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: rayquota
  unhealthyPodEvictionPolicy: AlwaysAllow
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  labels:
    app.kubernetes.io/name: rayquota
  name: rayquota
webhooks:
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: rayquota-webhook
      namespace: rayquota-system
      path: /mutate
  failurePolicy: Fail
  matchConditions:
  - expression: oldObject == null || !has(oldObject.metadata.deletionTimestamp)
    name: not-terminating
  - expression: request.userInfo.username != 'system:serviceaccount:rayquota-system:rayquota'
      || (oldObject != null && has(oldObject.metadata.managedFields) && oldObject.metadata.managedFields.exists(entry,
      entry.operation == 'Apply'))
    name: not-ours
  name: ray.rayquota.dev
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - rayquota-system
  objectSelector:
    matchExpressions:
    - key: rayquota.dev/queue-name
      operator: Exists
  reinvocationPolicy: IfNeeded
  rules:
  - apiGroups:
    - ray.io
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    resources:
    - rayclusters
    - rayjobs
    - rayservices
  sideEffects: None
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: rayquota-webhook
      namespace: rayquota-system
      path: /mutate
  failurePolicy: Fail
  matchConditions:
  - expression: request.userInfo.username != 'system:serviceaccount:rayquota-system:rayquota'
    name: not-ours
  name: namespace.rayquota.dev
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - rayquota-system
    - key: rayquota.dev/queue-name
      operator: Exists
  objectSelector:
    matchExpressions:
    - key: rayquota.dev/queue-name
      operator: DoesNotExist
  rules:
  - apiGroups:
    - ray.io
    apiVersions:
    - v1
    operations:
    - CREATE
    resources:
    - rayclusters
    - rayjobs
    - rayservices
  sideEffects: None
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: rayquota-webhook
      namespace: rayquota-system
      path: /mutate
  failurePolicy: Ignore
  name: submitter.rayquota.dev
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - rayquota-system
  objectSelector:
    matchExpressions:
    - key: ray.io/node-type
      operator: DoesNotExist
    matchLabels:
      ray.io/originated-from-crd: RayJob
  rules:
  - apiGroups:
    - batch
    apiVersions:
    - v1
    operations:
    - CREATE
    resources:
    - jobs
  sideEffects: None
  timeoutSeconds: 3
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: rayquota-webhook
      namespace: rayquota-system
      path: /mutate
  failurePolicy: Ignore
  name: redis-cleanup.rayquota.dev
  objectSelector:
    matchLabels:
      ray.io/node-type: redis-cleanup
  rules:
  - apiGroups:
    - batch
    apiVersions:
    - v1
    operations:
    - CREATE
    resources:
    - jobs
  sideEffects: None
  timeoutSeconds: 3
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: rayquota-webhook
      namespace: rayquota-system
  failurePolicy: Ignore
  matchConditions:
  - expression: has(oldObject.metadata.finalizers) && 'ray.io/wait-for-job-completion'
      in oldObject.metadata.finalizers
    name: waits-for-jobs
  - expression: '!(request.userInfo.username in [''system:serviceaccount:rayquota-system:rayquota'',
      ''system:serviceaccount:kube-system:namespace-controller'', ''system:kube-controller-manager''])'
    name: not-ours-or-the-namespace-controllers
  name: deletion-request.rayquota.dev
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - rayquota-system
  objectSelector:
    matchExpressions:
    - key: rayquota.dev/queue-name
      operator: Exists
  rules:
  - apiGroups:
    - ray.io
    apiVersions:
    - v1
    operations:
    - DELETE
    resources:
    - rayclusters
  sideEffects: NoneOnDryRun
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: rayquota-webhook
      namespace: rayquota-system
      path: /mutate
  failurePolicy: Fail
  matchConditions:
  - expression: has(oldObject.metadata.finalizers) && 'ray.io/wait-for-job-completion'
      in oldObject.metadata.finalizers
    name: waits-for-jobs
  - expression: '!(request.userInfo.username in [''system:serviceaccount:rayquota-system:rayquota'',
      ''system:serviceaccount:kube-system:namespace-controller'', ''system:kube-controller-manager''])'
    name: not-ours-or-the-namespace-controllers
  name: drain.rayquota.dev
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - rayquota-system
  objectSelector:
    matchExpressions:
    - key: rayquota.dev/queue-name
      operator: Exists
  rules:
  - apiGroups:
    - ray.io
    apiVersions:
    - v1
    operations:
    - DELETE
    resources:
    - rayclusters
  sideEffects: NoneOnDryRun
