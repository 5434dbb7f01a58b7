#!/usr/bin/env bash
# Runs each fuzz target for a time, and continues after a target fails.
#
#   scripts/fuzz.sh [TIME [PACKAGE...]]
#
# TIME is go test's -fuzztime, and 10s by default. FUZZ_TARGETS is a pattern that picks targets, and FUZZ_PARALLEL
# is how many processes each gets. An input that fails is written to its package's testdata/fuzz, where it is a seed.
set -euo pipefail
cd "$(dirname "$0")/.."

time=${1:-10s}
[[ $# -gt 1 ]] || set -- "$time" ./...
folders=$(go list -f '{{.Dir}}' "${@:2}")
module=$(go list -m)
corpus=$(go env GOCACHE)/fuzz/$module
built=$(mktemp -d)
# On a disk, the targets that write files would spend their time in fsync.
scratch=$(mktemp -d -p /dev/shm 2>/dev/null || mktemp -d)
trap 'rm -rf "$built" "$scratch"' EXIT

ran=0
failed=()
while read -r folder; do
  targets=$(sed -n 's/^func \(Fuzz[A-Za-z0-9_]*\)(.*/\1/p' "$folder"/*.go | grep -E "${FUZZ_TARGETS:-.}") || continue
  package=${folder#"$PWD"/}
  # go test -fuzz would compile all of Kubernetes again with coverage, and be guided by that coverage. This
  # build instruments only the module's own code.
  go test -c -o "$built/test" -gcflags="$module/...=-d=libfuzzer" "./$package"
  for target in $targets; do
    echo "== $package $target"
    ran=$((ran + 1))
    (cd "$folder" && TMPDIR=$scratch "$built/test" -test.run '^$' -test.fuzz "^$target\$" \
      -test.fuzztime "$time" -test.fuzzminimizetime 100x -test.fuzzcachedir "$corpus/$package" \
      -test.parallel "${FUZZ_PARALLEL:-$(nproc)}" </dev/null) || failed+=("$package $target")
  done
done <<<"$folders"

if [[ $ran -eq 0 ]]; then
  echo "no fuzz target matches" >&2
  exit 1
elif [[ ${#failed[@]} -gt 0 ]]; then
  printf 'failed: %s\n' "${failed[@]}" >&2
  exit 1
fi
