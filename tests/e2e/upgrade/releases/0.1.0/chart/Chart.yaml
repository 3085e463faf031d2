apiVersion: v2
name: rayquota
description: Exact Kueue quota accounting for KubeRay
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
