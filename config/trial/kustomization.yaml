apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../default
patches:
  - path: webhooks.yaml
  - path: deployment.yaml
configMapGenerator:
  - name: rayquota-config
    namespace: rayquota-system
    behavior: replace
    files:
      - config.yaml
    options:
      disableNameSuffixHash: true
