#!/usr/bin/env bash
# Renders config/ into manifests/. With --check, fails if manifests/ is out of date instead.
set -euo pipefail
cd "$(dirname "$0")/.."
source hack/lib/tools.sh
need kubectl

render() {
  echo "# Rendered from $1 by hack/render.sh."
  kubectl kustomize "$1"
}

for pair in config/default:manifests/install.yaml config/embedded:manifests/embedded.yaml; do
  base=${pair%:*} file=${pair#*:}
  if [[ ${1:-} != --check ]]; then
    render "$base" >"$file"
  elif ! render "$base" | diff -u "$file" -; then
    echo "$file is not what $base renders; run hack/render.sh" >&2
    exit 1
  fi
done
