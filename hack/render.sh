#!/usr/bin/env bash
# Renders config/ into manifests/. With --check, fails if manifests/ is out of date instead.
set -euo pipefail
cd "$(dirname "$0")/.."
source hack/lib/tools.sh
need kubectl
mode=${1:-}

# Writes standard input to a file, or compares the two.
emit() {
  if [[ $mode != --check ]]; then
    cat >"$1"
  elif ! diff -u "$1" -; then
    echo "$1 is not what config/ renders; run hack/render.sh" >&2
    exit 1
  fi
}

render() {
  echo "# Rendered from $1 by hack/render.sh."
  kubectl kustomize "$1"
}

# The installation less its Namespace, with the namespace and a few settings as values.
chart_template() {
  render config/default | awk '
    skip != "" && (index($0, skip) == 1 || $0 == "") { next }
    { skip = "" }
    NR > 1 && !started { started = ($0 == "---"); next }
    /^  config.yaml: \|$/ { print; print "    {{- toYaml .Values.config | nindent 4 }}"; skip = "    "; next }
    /^        resources:$/ { print; print "          {{- toYaml .Values.resources | nindent 10 }}"; skip = "          "; next }
    /^  replicas: / { print "  replicas: {{ .Values.replicas }}"; next }
    /^        image: / { print "        image: {{ .Values.image | quote }}"; next }
    { gsub(/rayquota-system/, "{{ .Release.Namespace }}"); print }
    /^    metadata:$/ { print "      annotations:"; print "        checksum/config: {{ toYaml .Values.config | sha256sum }}" }
  '
}

chart_values() {
  echo "# Rendered from config/manager by hack/render.sh."
  sed -n 's/^  replicas:/replicas:/p' config/manager/deployment.yaml
  sed -n '/^ *image:/p; /^ *resources:/,/^ *securityContext:/p' config/manager/deployment.yaml | sed '$d; s/^ \{10\}//'
  printf '\n# The configuration file. A change restarts rayquota, and no Ray cluster.\nconfig:\n'
  sed '1d; s/^./  &/' config/manager/config.yaml
}

render config/default | emit manifests/install.yaml
render config/embedded | emit manifests/embedded.yaml
render config/read-tokens | emit manifests/read-tokens.yaml
chart_template | emit manifests/chart/templates/install.yaml
chart_values | emit manifests/chart/values.yaml
