#!/usr/bin/env bash
# Installs the last commit from its git URL and from the packaged crate, and uses each binary
# outside the checkout.
set -euo pipefail
cd "$(dirname "$0")/.."
source hack/lib/tools.sh
need kubectl
checkout=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# Unoptimized, and beside the tests' build, so that most dependencies are built only once.
install=(cargo install --quiet --locked --debug --target-dir "${CARGO_TARGET_DIR:-$checkout/target}")

cargo package --quiet --locked --no-verify --allow-dirty --target-dir "$scratch"
tar -xf "$scratch"/package/rayquota-*.crate -C "$scratch"
"${install[@]}" --root "$scratch/crate" --path "$scratch"/rayquota-*/
"${install[@]}" --root "$scratch/git" --git "file://$checkout" rayquota

for source in crate git; do
  ln -s rayquota "$scratch/$source/bin/kubectl-rayquota"
  (cd "$scratch" && PATH=$scratch/$source/bin:$PATH kubectl rayquota plan -) <manifests/examples/raycluster.yaml | grep -E 'total +3 +2\.2 '
  RAYQUOTA_BINARY=$scratch/$source/bin/rayquota hack/test.sh reserves_its_cleanup_pod
done
