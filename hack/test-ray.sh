#!/usr/bin/env bash
# Tests submit, the drain, idle clusters, autoscaling and notices on a real Ray, in namespaces that have
# no network but loopback and that end with the tests. RAYQUOTA_RAY names a virtual environment with
# ray[serve,train]; docs/testing.md describes RAYQUOTA_UPSTREAM. An argument picks tests by name.
set -euo pipefail
cd "$(dirname "$0")/.."
: "${RAYQUOTA_RAY:?must name a virtual environment that has Ray}"
: "${RAYQUOTA_UPSTREAM:?must name a folder with Kueue and the KubeRay operator}"
source hack/lib/tools.sh
need etcd kube-apiserver kube-controller-manager kubectl

cargo test --locked --test e2e --no-run
# shellcheck disable=SC2016 # The inner shell expands its own arguments.
unshare --map-root-user --net --pid --fork --mount-proc \
  sh -c 'ip link set lo up && cargo test --offline --locked --test e2e -- "$@"' sh "${@:-real_}"
