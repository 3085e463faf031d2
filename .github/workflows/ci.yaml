name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"
  KUEUE_VERSION: v0.19.2
  KUBERAY_VERSION: v1.7.0

jobs:
  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/setup
        with:
          cache: lint
      - run: hack/lint.sh

  dependencies:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - uses: EmbarkStudios/cargo-deny-action@v2

  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/setup
      - name: Allow the user namespaces that the image's test runs in
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Download Kueue's and KubeRay's CRDs
        run: |
          mkdir "$RUNNER_TEMP/crds"
          kubectl kustomize "https://github.com/ray-project/kuberay//ray-operator/config/crd?ref=$KUBERAY_VERSION" >"$RUNNER_TEMP/crds/kuberay.yaml"
          curl --fail --silent --show-error --location "https://github.com/kubernetes-sigs/kueue/archive/refs/tags/$KUEUE_VERSION.tar.gz" |
            tar -xz -C "$RUNNER_TEMP/crds" --strip-components=5 --wildcards "kueue-${KUEUE_VERSION#v}/config/components/crd/bases/*"
          echo "RAYQUOTA_CRDS=$RUNNER_TEMP/crds" >>"$GITHUB_ENV"
      - run: hack/test.sh --all

  simulation:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/setup
      - run: hack/test.sh --long

  install:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/setup
      - run: hack/demo.sh
      - run: hack/check-install.sh

  real-kueue:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/setup
      - name: Take Kueue and the KubeRay operator from their published images
        run: |
          mkdir -p "$RUNNER_TEMP/upstream/kuberay-crds" && cd "$RUNNER_TEMP/upstream"
          docker cp "$(docker create "registry.k8s.io/kueue/kueue:$KUEUE_VERSION"):/manager" kueue
          docker cp "$(docker create "quay.io/kuberay/operator:$KUBERAY_VERSION"):/manager" ray-operator
          download() { curl --fail --silent --show-error --location --output "$1" "$2"; }
          download kueue.yaml "https://github.com/kubernetes-sigs/kueue/releases/download/$KUEUE_VERSION/manifests.yaml"
          for kind in rayclusters raycronjobs rayjobs rayservices; do
            download "kuberay-crds/ray.io_$kind.yaml" \
              "https://raw.githubusercontent.com/ray-project/kuberay/$KUBERAY_VERSION/ray-operator/config/crd/bases/ray.io_$kind.yaml"
          done
          echo "RAYQUOTA_UPSTREAM=$PWD" >>"$GITHUB_ENV"
      - run: "hack/test.sh ::"

  # Keeps the command line free of what only Linux has.
  portability:
    strategy:
      matrix:
        runner: [macos-15, windows-2025]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/setup
        with:
          cache: check
      - run: cargo check --locked
