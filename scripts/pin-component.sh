#!/usr/bin/env bash
# Writes config/components/NAME.mod and NAME.sum: a module that builds one upstream program.
#
#   scripts/pin-component.sh NAME MODULE VERSION PACKAGE [BUILD TAGS]
#
# PACKAGE can be a list in one argument. k3s's pin also needs k8s.io/kubernetes/cmd/kubectl.
# Go honours replace directives only in the main module, so the pin repeats those of MODULE.
# A replacement by a folder of MODULE becomes that folder's own module at VERSION.
set -euo pipefail

if [ $# -lt 4 ]; then
  echo "usage: $0 NAME MODULE VERSION PACKAGE [BUILD TAGS]" >&2
  exit 2
fi
name=$1 module=$2 version=$3 tags=${5:-}
read -ra packages <<<"$4"
out=$(cd "$(dirname "$0")/../config/components" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

upstream=$(go list -m -f '{{.GoMod}}' "$module@$version")
{
  printf 'module slipway.dev/components/%s\n\n' "$name"
  grep '^go ' "$upstream"
  printf '\nrequire %s %s\n\n' "$module" "$version"
  sed -n -e '/^replace (/,/^)/p' -e '/^replace [^(]/p' "$upstream" |
    sed -E -e 's| *//.*||' -e "s|([^[:space:]]+) => \./.*|\1 => \1 $version|"
} >go.mod

# "go mod tidy" would also fetch what only upstream's tests import.
go list -mod=mod -tags "$tags" -deps "${packages[@]}" >/dev/null
cp go.mod "$out/$name.mod"
cp go.sum "$out/$name.sum"
