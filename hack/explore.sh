#!/usr/bin/env bash
# Draws a site and a history from each seed, and runs them on real Kueue, KubeRay and kube-scheduler.
# docs/testing.md describes the sites, the checks and RAYQUOTA_UPSTREAM.
set -euo pipefail

usage() {
  cat >&2 <<'END'
usage: hack/explore.sh [OPTIONS] SEED [LAST_SEED]
  --steps 1,4,7   run only these steps of the history
  --replays N     try so many times to shorten a history that fails (8, or 0 with --steps)
  --built-in      run Kueue's own integration in the place of rayquota
END
  exit 2
}

steps="" replays=""
while [[ ${1:-} == --* ]]; do
  case "$1" in
    --steps) [[ ${2:-} =~ ^[0-9]+(,[0-9]+)*$ ]] || usage; steps=$2; shift ;;
    --replays) [[ ${2:-} =~ ^[0-9]+$ ]] || usage; replays=$2; shift ;;
    --built-in) export EXPLORE_BUILT_IN=1 ;;
    *) usage ;;
  esac
  shift
done
[[ $# -le 2 && ${1:-} =~ ^[0-9]{1,15}$ && ${2:-0} =~ ^[0-9]{1,15}$ ]] || usage
EXPLORE_SEEDS=$(seq "$1" "${2:-$1}")
[[ -n $EXPLORE_SEEDS ]] || usage
if [[ -z ${RAYQUOTA_UPSTREAM:-} ]]; then
  echo "Set RAYQUOTA_UPSTREAM to a folder with real Kueue and KubeRay; see docs/testing.md." >&2
  exit 2
fi
[[ -n $steps ]] || : "${replays:=8}"

export EXPLORE_SEEDS EXPLORE_STEPS=$steps EXPLORE_REPLAYS=$replays
exec "$(dirname "$0")/test.sh" explore::
