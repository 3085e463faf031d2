#!/usr/bin/env bash
# Makes a release's files, with no Docker engine and no base image. docs/releases.md lists them.
set -euo pipefail
umask 022

usage() {
  cat >&2 <<'END'
usage: hack/release.sh [--repository NAME] [--output FOLDER] [OS/ARCH=BINARY ...]

  --repository    where the image will be, for the chart and the manifests [default: rayquota]
  --output        an empty or new folder [default: target/dist]
  OS/ARCH=BINARY  a ready binary, such as linux/arm64=bin/rayquota; with none, it builds one
END
  exit 2
}

fail() {
  echo "error: $*" >&2
  exit 1
}

repository=rayquota output=
platforms=()
declare -A binaries
while (($#)); do
  case $1 in
    --repository) (($# > 1)) || usage; repository=$2; shift ;;
    --output) (($# > 1)) || usage; output=$(realpath --canonicalize-missing "$2"); shift ;;
    *)
      [[ $1 =~ ^([a-z]+/[a-z0-9]+)=(.+)$ ]] || usage
      [[ -f ${BASH_REMATCH[2]} ]] || fail "there is no file ${BASH_REMATCH[2]}"
      [[ -v binaries[${BASH_REMATCH[1]}] ]] && fail "${BASH_REMATCH[1]} is given twice"
      platforms+=("${BASH_REMATCH[1]}")
      binaries[${BASH_REMATCH[1]}]=$(realpath "${BASH_REMATCH[2]}")
      ;;
  esac
  shift
done
[[ $repository =~ ^([a-z0-9.-]+:[0-9]+/)?[a-z0-9._/-]+$ ]] ||
  fail "$repository is not a repository; write it in lowercase, with no tag"

cd "$(dirname "$0")/.."
source hack/lib/tools.sh
source hack/lib/oci.sh
need helm
output=${output:-$PWD/target/dist}
[[ -z $(ls -A "$output" 2>/dev/null) ]] || fail "$output is not empty; remove it, or give --output"

version=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)
for line in "version: $version" "appVersion: $version"; do
  grep -qxF "$line" manifests/chart/Chart.yaml || fail "manifests/chart/Chart.yaml must have $line, as Cargo.toml does"
done
grep -qF "image: rayquota:$version" manifests/install.yaml ||
  fail "manifests/install.yaml must name the image rayquota:$version; run hack/render.sh"

if ((${#platforms[@]} == 0)); then
  cargo build --profile release-lto --locked
  platforms=("linux/$(host_architecture)")
  binaries[${platforms[0]}]=${CARGO_TARGET_DIR:-target}/release-lto/rayquota
fi
[[ " ${platforms[*]}" == *" linux/"* ]] || fail "the image needs a binary for linux"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
files=$scratch/files
mkdir "$files"

archive_binary() {
  local name=rayquota-$version-${1/\//-}
  install -D --mode=755 "${binaries[$1]}" "$scratch/$name/rayquota"
  install --mode=644 LICENSE "$scratch/$name"
  ln -s rayquota "$scratch/$name/kubectl-rayquota"
  pack "$scratch/$name" | gzip --no-name >"$files/$name.tar.gz"
}

# The binary, and unless it is static, this machine's copies of the libraries that it links to.
fill_root() {
  local binary=${binaries[$1]} root=$2 libraries library
  install -D --mode=755 "$binary" "$root/usr/local/bin/rayquota"
  install -D --mode=644 LICENSE "$root/licenses/LICENSE"
  LC_ALL=C readelf --file-header --program-headers "$binary" >"$scratch/headers" ||
    fail "$binary is not a program for Linux"
  [[ linux/$(sed -n 's/.*Machine:.*X86-64/amd64/p; s/.*Machine:.*AArch64/arm64/p' "$scratch/headers") == "$1" ]] ||
    fail "$binary is not built for $1; an image can be for amd64 or arm64"
  grep -q INTERP "$scratch/headers" || return 0
  [[ $1 == "linux/$(host_architecture)" ]] || fail "the binary for $1 must be static, as this machine lacks its libraries"
  libraries=$(ldd "$root/usr/local/bin/rayquota")
  [[ $libraries != *"not found"* ]] || fail "this machine lacks a library of $binary: $libraries"
  while read -r library; do
    install -D --mode=755 "$library" "$root$library"
  done < <(grep -o '/[^ ]*' <<<"$libraries")
}

images=()
for platform in "${platforms[@]}"; do
  archive_binary "$platform"
  if [[ $platform == linux/* ]]; then
    fill_root "$platform" "$scratch/$platform"
    images+=("$(add_image "$scratch/image" "$scratch/$platform" "${platform#*/}" "$version")")
  fi
done
tag_images "$scratch/image" "$version" "${images[@]}"
pack "$scratch/image" >"$files/rayquota-$version-image.tar"

cp -r manifests/chart "$scratch/chart"
sed -i "s|^  repository: rayquota$|  repository: $repository|" "$scratch"/chart/{values,files/defaults}.yaml
helm package "$scratch/chart" --destination "$files" >/dev/null
for manifest in install.yaml trial.yaml; do
  sed "s|image: rayquota:|image: $repository:|" "manifests/$manifest" >"$files/$manifest"
done

(cd "$files" && sha256sum -- *) >"$scratch/SHA256SUMS"
mkdir -p "$output"
mv "$files"/* "$scratch/SHA256SUMS" "$output"
du --human-readable --apparent-size "$output"/*
