{{- include "rayquota.fillDefaults" . -}}
{{- if not .Values.certManager.enabled }}
# Shipped empty, so that rayquota needs no right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  name: rayquota-webhook-certificates
  namespace: {{ .Release.Namespace }}
  labels: {{- include "rayquota.labels" . | nindent 4 }}
{{- else }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: rayquota-webhook
  namespace: {{ .Release.Namespace }}
  labels: {{- include "rayquota.labels" . | nindent 4 }}
spec:
  secretName: rayquota-webhook-tls
  dnsNames:
    - rayquota-webhook.{{ .Release.Namespace }}.svc
  issuerRef: {{- .Values.certManager.issuerRef | default (dict "name" "rayquota-ca") | toYaml | nindent 4 }}
{{- if not .Values.certManager.issuerRef }}
---
# A lasting CA, so that the API server trusts both certificates while a renewal reaches the pods.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: rayquota-ca
  namespace: {{ .Release.Namespace }}
  labels: {{- include "rayquota.labels" . | nindent 4 }}
spec:
  isCA: true
  commonName: rayquota-ca
  secretName: rayquota-ca
  duration: 87600h0m0s
  privateKey:
    rotationPolicy: Never
  issuerRef:
    name: rayquota-self-signed
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: rayquota-self-signed
  namespace: {{ .Release.Namespace }}
  labels: {{- include "rayquota.labels" . | nindent 4 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: rayquota-ca
  namespace: {{ .Release.Namespace }}
  labels: {{- include "rayquota.labels" . | nindent 4 }}
spec:
  ca:
    secretName: rayquota-ca
{{- end }}
{{- end }}
