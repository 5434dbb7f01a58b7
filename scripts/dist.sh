#!/usr/bin/env bash
# The body of "make dist": writes the server's tarball, a tarball of the plugin for each OS/ARCH, and SHA256SUMS.
#
#   dist.sh FOLDER [OS/ARCH...]
#
# $VERSION goes into the names, $LDFLAGS to the plugin's linker, and $GZIP_LEVEL to gzip.
set -euo pipefail
umask 022

mkdir -p -- "$1"
out=$(realpath -- "$1")
shift
version=${VERSION:-devel}
version=${version//[^[:alnum:].+_-]/-}
work=$(mktemp -d "$out/.work.XXXXXX")
trap 'rm -rf "$work"' EXIT

pack() {
  tar -C "$work" --sort=name --owner=0 --group=0 --numeric-owner -c "$1" |
    gzip -n "-${GZIP_LEVEL:-6}" >"$work/$1.tar.gz"
  rm -rf "${work:?}/$1"
  echo "$out/$1.tar.gz"
}

name=slipway-$version-linux-$(go env GOHOSTARCH)
DESTDIR=$work/root PREFIX=/usr/local scripts/install.sh
mv "$work/root/usr/local" "$work/$name"
pack "$name"

for platform in "$@"; do
  os=${platform%/*} arch=${platform#*/}
  name=kubectl-slipway-$version-$os-$arch
  program=$work/kubectl-slipway$(GOOS=$os GOARCH=$arch go env GOEXE)
  # Debug data would be compiled only to be stripped.
  CGO_ENABLED=0 GOOS=$os GOARCH=$arch go build -trimpath -gcflags=all=-dwarf=false \
    -ldflags "-s -w ${LDFLAGS:-}" -o "$program" ./cmd/kubectl-slipway
  scripts/install-plugin.sh "$program" "$work/$name"
  install -m 644 LICENSE "$work/$name"
  scripts/licenses.sh "$program" >"$work/$name/licenses.txt"
  pack "$name"
done

cd "$work"
sha256sum -- *.tar.gz >SHA256SUMS
mv -- *.tar.gz SHA256SUMS "$out"
echo "$out/SHA256SUMS"
