#!/usr/bin/env bash
# Renders the chart into the kustomize bases in config/, and those into manifests/.
# With --check, fails if any of that is out of date instead.
set -euo pipefail
cd "$(dirname "$0")/.."
source hack/lib/tools.sh
need helm kubectl
mode=${1:-}

# Writes standard input to a file, or compares the two.
emit() {
  if [[ $mode != --check ]]; then
    cat >"$1"
  elif ! diff -u "$1" -; then
    echo "$1 is out of date; run hack/render.sh" >&2
    exit 1
  fi
}

# A template can read neither values.yaml nor a file outside its chart.
emit manifests/chart/files/defaults.yaml <manifests/chart/values.yaml
for file in manifests/monitoring/*; do
  emit "manifests/chart/files/${file##*/}" <"$file"
done

# Renders one of the chart's templates with the default values, and any further flags for Helm.
from_chart() {
  local template=$1
  shift
  echo "# Rendered from manifests/chart/templates/$template by hack/render.sh."
  # Only Helm keeps the checksum of the configuration up to date, so it is left out here.
  helm template manifests/chart --namespace rayquota-system --show-only "templates/$template" "$@" |
    sed -e '1d' -e '/^# Source: /d' -e '/^      annotations:$/d' -e '/^        checksum\/config: /d' -e '/^$/d'
}

for file in config/manager/{deployment,disruption-budget,metrics-service}.yaml config/webhook/webhooks.yaml \
  config/rbac/{cluster-role,role,service-account,view-roles}.yaml; do
  from_chart "${file##*/}" | emit "$file"
done
from_chart webhook-service.yaml | emit config/webhook/service.yaml
from_chart certificates.yaml | emit config/webhook/secret.yaml
from_chart read-tokens.yaml --set readTokens.enabled=true | emit config/read-tokens/cluster-role.yaml
from_chart webhooks.yaml --set trial=true | emit config/trial/webhooks.yaml
{
  echo "# Rendered from config/manager/config.yaml by hack/render.sh."
  echo "trial: true"
  cat config/manager/config.yaml
} | emit config/trial/config.yaml

from_kustomize() {
  echo "# Rendered from $1 by hack/render.sh."
  kubectl kustomize "$1"
}

from_kustomize config/default | emit manifests/install.yaml
from_kustomize config/trial | emit manifests/trial.yaml
from_kustomize config/embedded | emit manifests/embedded.yaml
from_kustomize config/read-tokens | emit manifests/read-tokens.yaml
