apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: rayquota
webhooks:
  - name: ray.rayquota.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    # While rayquota is down, nothing may start or grow unseen.
    failurePolicy: Fail
    # A second pass would take our own `suspend: true` for the user's.
    reinvocationPolicy: Never
    clientConfig:
      service:
        name: rayquota-webhook
        namespace: rayquota-system
        path: /mutate
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: [kube-system, rayquota-system]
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
          || oldObject == null
          || (has(oldObject.metadata.managedFields)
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
          values: [kube-system, rayquota-system]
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
