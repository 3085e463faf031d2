apiVersion: v2
name: rayquota
description: Exact Kueue quota accounting for KubeRay
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.30.0-0"
keywords: [kueue, kuberay, ray, quota]
