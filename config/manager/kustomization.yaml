apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - disruption-budget.yaml
  - metrics-service.yaml
configMapGenerator:
  - name: rayquota-config
    files:
      - config.yaml
    options:
      disableNameSuffixHash: true
