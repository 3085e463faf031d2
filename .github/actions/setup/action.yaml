name: Set up
description: Installs Rust, and restores the build and the Kubernetes servers from the cache.
inputs:
  cache:
    description: Jobs that build with the same profile share a cache by naming the same one.
    default: dev
runs:
  using: composite
  steps:
    - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      shell: bash
    - uses: Swatinem/rust-cache@v2
      with:
        shared-key: ${{ inputs.cache }}
    - uses: actions/cache@v4
      with:
        path: ~/.cache/rayquota
        key: tools-${{ runner.os }}-${{ github.job }}-${{ hashFiles('hack/lib/tools.sh') }}
