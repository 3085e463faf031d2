#!/usr/bin/env bash
# Measures what rayquota costs; with RAYQUOTA_UPSTREAM, Kueue's built-in integration too.
# docs/cost.md gives the method. Try --help.
set -euo pipefail
cd "$(dirname "$0")/.."
source hack/lib/tools.sh
need etcd kube-apiserver kubectl

cargo bench --quiet --locked --bench cost -- "$@"
