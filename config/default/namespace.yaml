apiVersion: v1
kind: Namespace
metadata:
  name: rayquota-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
