{{- include "rayquota.fillDefaults" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rayquota
  namespace: {{ .Release.Namespace }}
  labels: {{- include "rayquota.labels" . | nindent 4 }}
spec:
  # All replicas serve the webhook; the one that holds the Lease reconciles.
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate:
      {{- /* A node has room for one pod with these host ports, so there may be none for a spare. */}}
      maxUnavailable: {{ ternary 1 0 .Values.hostNetwork }}
  selector:
    matchLabels: {{- include "rayquota.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "rayquota.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- $checksum := dict "checksum/config" (include "rayquota.config" . | sha256sum) }}
      annotations: {{- merge $checksum .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "rayquota.podSpec" . | nindent 6 }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- $ours := dict "matchLabels" (include "rayquota.labels" $ | fromYaml) }}
        {{- range . }}
        - {{ set (deepCopy .) "labelSelector" (.labelSelector | default $ours) | toYaml | indent 10 | trim }}
        {{- end }}
      {{- end }}
      containers:
        - name: rayquota
          {{- include "rayquota.container" . | nindent 10 }}
          args:
            - run
            - --config=/etc/rayquota/config.yaml
            - --namespace={{ .Release.Namespace }}
            - --webhook-bind-address=:{{ .Values.ports.webhook }}
            - --metrics-bind-address=:{{ .Values.ports.metrics }}
            - --health-probe-bind-address=:{{ .Values.ports.probes }}
            - --log-format=json
            - --log-level={{ .Values.logLevel }}
            - --shutdown-delay=5s
            {{- if .Values.certManager.enabled }}
            - --webhook-cert-dir=/etc/rayquota-tls
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - name: webhook
              containerPort: {{ .Values.ports.webhook }}
            - name: metrics
              containerPort: {{ .Values.ports.metrics }}
            - name: probes
              containerPort: {{ .Values.ports.probes }}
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
            {{- if .Values.certManager.enabled }}
            - name: tls
              mountPath: /etc/rayquota-tls
              readOnly: true
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: rayquota-config
        {{- if .Values.certManager.enabled }}
        - name: tls
          secret:
            secretName: rayquota-webhook-tls
        {{- end }}
