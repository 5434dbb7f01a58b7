#!/usr/bin/env bash
# Prints the pattern for "go test -run" that selects the tests in e2e/AREA*_test.go: e2e-area.sh AREA...
set -euo pipefail
shopt -s nullglob
cd "$(dirname "$0")/../e2e"

tests=()
for area in "$@"; do
  mapfile -t found < <(sed -n 's/^func \(Test[[:alnum:]_]*\)(t \*testing\.T).*/\1/p' /dev/null ./"$area"*_test.go)
  if [ ${#found[@]} = 0 ]; then
    echo "no e2e tests in the area \"$area\": choose from $(grep -l '^func Test.*testing\.T)' ./*_test.go | sed 's|^\./||; s|_test\.go$||' | paste -sd ' ')" >&2
    exit 1
  fi
  tests+=("${found[@]}")
done
IFS='|'
echo "^(${tests[*]})\$"
