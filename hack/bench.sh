#!/usr/bin/env bash
# Measures what rayquota costs. With RAYQUOTA_UPSTREAM, it also compares it with Kueue's built-in integration.
# docs/benchmarks.md and docs/cost.md give the methods. Try --help.
set -euo pipefail
cd "$(dirname "$0")/.."
source hack/lib/tools.sh
need etcd kube-apiserver kube-controller-manager kubectl

cargo bench --quiet --locked --bench cost -- "$@"
