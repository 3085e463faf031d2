#!/usr/bin/env bash
# Draws the manual's pictures from the runs that `hack/bench.sh --record docs/pictures/runs` recorded.
# With --check, fails if a picture is out of date instead.
set -euo pipefail
cd "$(dirname "$0")/.."

output=docs/pictures
if [[ ${1:-} == --check ]]; then
  output=$(mktemp -d)
  trap 'rm -rf "$output"' EXIT
fi
cargo run --quiet --locked --example draw -- docs/pictures/runs "$output"
if ! diff --brief --exclude runs docs/pictures "$output"; then
  echo "The pictures are out of date; run hack/draw.sh" >&2
  exit 1
fi
