apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: rayquota-system
labels:
  - pairs:
      app.kubernetes.io/name: rayquota
resources:
  - namespace.yaml
  - ../rbac
  - ../manager
  - ../webhook
