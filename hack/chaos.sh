#!/usr/bin/env bash
# hack/chaos.sh [SEED [ACTIONS]]: users act on two replicas while processes die and calls fail.
# docs/testing.md describes the faults, the checks and RAYQUOTA_UPSTREAM.
set -euo pipefail
export CHAOS_SEED=${1:-$RANDOM} CHAOS_STEPS=${2:-500}
[[ $CHAOS_SEED$CHAOS_STEPS =~ ^[0-9]+$ ]] || { echo "usage: hack/chaos.sh [SEED [ACTIONS]]" >&2; exit 2; }
echo "Seed $CHAOS_SEED"
exec "$(dirname "$0")/test.sh" chaos
