#!/usr/bin/env bash
# hack/test.sh        runs the unit tests, a short simulation, and the quick end-to-end tests.
# hack/test.sh --all  runs every test that needs no real Kueue, KubeRay or Ray.
# hack/test.sh --long runs the simulation and the fuzzers ten times as long.
# hack/test.sh NAME   runs the end-to-end tests that match, quick or slow. All match `::`.
# docs/testing.md describes RAYQUOTA_CRDS and RAYQUOTA_UPSTREAM.
set -euo pipefail
cd "$(dirname "$0")/.."
source hack/lib/tools.sh
need etcd kube-apiserver kube-controller-manager kubectl helm prometheus promtool
[[ -z ${RAYQUOTA_UPSTREAM:-} ]] || need kube-scheduler

case "$*" in
  "")
    cargo test --locked
    hack/draw.sh --check
    RAYQUOTA_QUICK=1 cargo test --locked --test e2e
    ;;
  --all)
    cargo test --locked
    hack/draw.sh --check
    cargo test --locked --test e2e
    hack/test-image.sh
    ;;
  --long)
    # For runs this long, optimizing the library takes less time than it saves.
    HISTORIES=${HISTORIES:-2000} ROUNDS=${ROUNDS:-10000} cargo test --locked --lib \
      --config profile.dev.package.rayquota.opt-level=1 -- simulation::every fuzz::
    ;;
  *) cargo test --locked --test e2e -- "$@" ;;
esac
