# Rendered from manifests/chart/templates/certificates.yaml by hack/render.sh.
# Shipped empty, so that rayquota needs no right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  name: rayquota-webhook-certificates
  namespace: rayquota-system
  labels:
    app.kubernetes.io/name: rayquota
