#!/usr/bin/env bash
# Runs every linter, and checks that the rendered manifests are up to date.
set -euo pipefail
cd "$(dirname "$0")/.."
source hack/lib/tools.sh
need shellcheck actionlint helm

cargo fmt --all --check
cargo clippy --locked --workspace --all-targets -- --deny warnings
# `--all-targets` skips a suite with `test = false`, even one that is named beside it.
cargo clippy --locked --test e2e -- --deny warnings
shellcheck --external-sources .ci/run hack/*.sh hack/lib/*.sh
actionlint .github/workflows/*.yaml
hack/render.sh --check
helm lint --quiet --strict manifests/chart
