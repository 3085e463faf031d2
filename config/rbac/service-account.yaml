# Rendered from manifests/chart/templates/service-account.yaml by hack/render.sh.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rayquota
  namespace: rayquota-system
  labels:
    app.kubernetes.io/name: rayquota
