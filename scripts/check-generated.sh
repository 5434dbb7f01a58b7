#!/usr/bin/env bash
# Fails if "make generate" or "go mod tidy" would change a file. The script itself changes nothing.
set -euo pipefail

controller_gen=$1
fresh=$(mktemp -d)
trap 'rm -rf "$fresh"' EXIT

"$controller_gen" object crd paths=./apis/... output:crd:dir="$fresh/crds" output:object:dir="$fresh"
if ! diff -ru config/crds "$fresh/crds" ||
  ! diff -u apis/v1alpha1/zz_generated.deepcopy.go "$fresh/zz_generated.deepcopy.go"; then
  echo "generated files are out of date: run make generate" >&2
  exit 1
fi
go mod tidy -diff
