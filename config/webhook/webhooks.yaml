# Rendered from manifests/chart/templates/webhooks.yaml by hack/render.sh.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: rayquota
  labels:
    app.kubernetes.io/name: rayquota
webhooks:
  - name: ray.rayquota.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    # While rayquota is down, nothing may start or grow unseen.
    failurePolicy: Fail
    # A later webhook may add the queue label, or a container.
    reinvocationPolicy: IfNeeded
    clientConfig:
      service:
        name: rayquota-webhook
        namespace: rayquota-system
        path: /mutate
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-system
        - rayquota-system
    rules:
      - apiGroups: [ray.io]
        apiVersions: [v1]
        resources: [rayclusters, rayjobs, rayservices]
        operations: [CREATE, UPDATE]
    matchConditions:
      # KubeRay must be able to finish a deletion without us.
      - name: not-terminating
        expression: oldObject == null || !has(oldObject.metadata.deletionTimestamp)
      # Our own writes come here only to keep a server-side applier's fields its own.
      - name: not-ours
        expression: >-
          request.userInfo.username != 'system:serviceaccount:rayquota-system:rayquota'
          || (oldObject != null && has(oldObject.metadata.managedFields)
          && oldObject.metadata.managedFields.exists(entry, entry.operation == 'Apply'))
  - name: submitter.rayquota.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    clientConfig:
      service:
        name: rayquota-webhook
        namespace: rayquota-system
        path: /mutate
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-system
        - rayquota-system
    objectSelector:
      matchLabels:
        ray.io/originated-from-crd: RayJob
      matchExpressions:
        - key: ray.io/node-type
          operator: DoesNotExist
    rules:
      - apiGroups: [batch]
        apiVersions: [v1]
        resources: [jobs]
        operations: [CREATE]
  - name: redis-cleanup.rayquota.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    # Cleanup must never wait for us.
    failurePolicy: Ignore
    timeoutSeconds: 3
    clientConfig:
      service:
        name: rayquota-webhook
        namespace: rayquota-system
        path: /mutate
    objectSelector:
      matchLabels:
        ray.io/node-type: redis-cleanup
    rules:
      - apiGroups: [batch]
        apiVersions: [v1]
        resources: [jobs]
        operations: [CREATE]
  # deletion-request records a deletion that it defers. rayquota gives it a random path, by which it
  # knows the API server. It fails open because the error of a hook that fails closed shows its path.
  # drain fails closed: a deletion that slipped past would kill the jobs that it is to wait for.
  - name: deletion-request.rayquota.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Ignore
    clientConfig:
      service:
        name: rayquota-webhook
        namespace: rayquota-system
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-system
        - rayquota-system
    rules:
      - apiGroups: [ray.io]
        apiVersions: [v1]
        resources: [rayclusters]
        operations: [DELETE]
    matchConditions:
      - name: waits-for-jobs
        expression: >-
          has(oldObject.metadata.finalizers)
          && 'ray.io/wait-for-job-completion' in oldObject.metadata.finalizers
      - name: not-ours-or-the-namespace-controllers
        expression: >-
          !(request.userInfo.username in ['system:serviceaccount:rayquota-system:rayquota',
          'system:serviceaccount:kube-system:namespace-controller', 'system:kube-controller-manager'])
  - name: drain.rayquota.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Fail
    clientConfig:
      service:
        name: rayquota-webhook
        namespace: rayquota-system
        path: /mutate
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-system
        - rayquota-system
    rules:
      - apiGroups: [ray.io]
        apiVersions: [v1]
        resources: [rayclusters]
        operations: [DELETE]
    matchConditions:
      - name: waits-for-jobs
        expression: >-
          has(oldObject.metadata.finalizers)
          && 'ray.io/wait-for-job-completion' in oldObject.metadata.finalizers
      - name: not-ours-or-the-namespace-controllers
        expression: >-
          !(request.userInfo.username in ['system:serviceaccount:rayquota-system:rayquota',
          'system:serviceaccount:kube-system:namespace-controller', 'system:kube-controller-manager'])
