# Rendered from manifests/chart/templates/deployment.yaml by hack/render.sh.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rayquota
  namespace: rayquota-system
  labels:
    app.kubernetes.io/name: rayquota
spec:
  # All replicas serve the webhook; the one that holds the Lease reconciles.
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: rayquota
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rayquota
    spec:
      serviceAccountName: rayquota
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - labelSelector:
            matchLabels:
              app.kubernetes.io/name: rayquota
          maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
      containers:
        - name: rayquota
          image: "rayquota:0.3.0"
          imagePullPolicy: IfNotPresent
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
          args:
            - run
            - --config=/etc/rayquota/config.yaml
            - --namespace=rayquota-system
            - --webhook-bind-address=:9443
            - --metrics-bind-address=:8080
            - --health-probe-bind-address=:8081
            - --log-format=json
            - --log-level=info
            - --shutdown-delay=5s
          ports:
            - name: webhook
              containerPort: 9443
            - name: metrics
              containerPort: 8080
            - name: probes
              containerPort: 8081
          livenessProbe:
            httpGet:
              path: /healthz
              port: probes
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: probes
            periodSeconds: 2
            timeoutSeconds: 5
          volumeMounts:
            - name: config
              mountPath: /etc/rayquota
              readOnly: true
      volumes:
        - name: config
          configMap:
            name: rayquota-config
