name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  ci:
    uses: ./.github/workflows/ci.yaml

  build:
    strategy:
      matrix:
        include:
          # musl makes the binary static, so that it runs on any distribution and in an empty image.
          - {platform: linux-amd64, runner: ubuntu-24.04, target: x86_64-unknown-linux-musl}
          - {platform: linux-arm64, runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl}
          - {platform: darwin-amd64, runner: macos-15, target: x86_64-apple-darwin}
          - {platform: darwin-arm64, runner: macos-15, target: aarch64-apple-darwin}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      CARGO_BUILD_TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$CARGO_BUILD_TARGET"
      - if: runner.os == 'Linux'
        run: |
          sudo apt-get update && sudo apt-get install --yes musl-tools
          echo "CC_${CARGO_BUILD_TARGET//-/_}=musl-gcc" >>"$GITHUB_ENV"
      - run: cargo build --profile release-lto --locked
      - name: Run this very binary as an image
        if: runner.os == 'Linux'
        run: |
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          RAYQUOTA_BINARY=$PWD/target/$CARGO_BUILD_TARGET/release-lto/rayquota env -u CARGO_BUILD_TARGET hack/test-image.sh
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: target/${{ matrix.target }}/release-lto/rayquota
          if-no-files-found: error

  publish:
    needs: [ci, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      REGISTRY: ghcr.io
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: binaries
      - name: Make the release's files
        run: |
          binaries=()
          for platform in {linux,darwin}-{amd64,arm64}; do
            binaries+=("${platform/-//}=binaries/$platform/rayquota")
          done
          hack/release.sh --repository "$REGISTRY/${GITHUB_REPOSITORY,,}" --output dist "${binaries[@]}"
          if [[ ! -f dist/rayquota-${GITHUB_REF_NAME#v}.tgz ]]; then
            echo "::error::The tag $GITHUB_REF_NAME does not match the version in Cargo.toml"
            exit 1
          fi
      - name: Push the image and the chart
        run: |
          version=${GITHUB_REF_NAME#v}
          skopeo login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          skopeo copy --all --preserve-digests "oci-archive:dist/rayquota-$version-image.tar" \
            "docker://$REGISTRY/${GITHUB_REPOSITORY,,}:$version"
          helm registry login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push "dist/rayquota-$version.tgz" "oci://$REGISTRY/${GITHUB_REPOSITORY_OWNER,,}/charts"
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --notes-file CHANGELOG.md dist/*
