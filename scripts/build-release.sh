#!/usr/bin/env bash
# Builds slipway and kubectl-slipway as they were at an earlier commit: build-release.sh COMMIT FOLDER
# The upgrade test starts from these programs. It runs them with today's components, so none is built here.
set -euo pipefail
commit=$1 out=$(realpath -m -- "$2")
cd "$(dirname "$0")/.."

if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
  echo "the upgrade test needs the released commit $commit, which this clone lacks:" \
    "run git fetch --unshallow, or use a full clone" >&2
  exit 1
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
git archive "$commit" | tar -x -C "$work"
GOWORK=off go build -C "$work" -buildvcs=false -o bin/ ./cmd/...

# make takes the file slipway as proof of a whole build, so that file arrives last, by a rename.
install -D "$work/bin/kubectl-slipway" "$out/kubectl-slipway"
install "$work/bin/slipway" "$out/slipway.new"
mv "$out/slipway.new" "$out/slipway"
