#!/usr/bin/env bash
# Prints the pattern for "go test -run" that selects the e2e tests of some areas: e2e-area.sh AREA...
#
# The tests of an area are in e2e/AREA_test.go and e2e/AREA_*_test.go. So a file's name, such as lifecycle_sleep, also
# works as an area.
set -euo pipefail
shopt -s nullglob
cd "$(dirname "$0")/../e2e"

list_areas() {
  grep -l '^func Test.*testing\.T)' -- *_test.go | cut -d_ -f1 | sort -u | paste -sd ' '
}

list_tests() {
  sed -n 's/^func \(Test[[:alnum:]_]*\)(t \*testing\.T).*/\1/p' /dev/null ./"$1"_tes[t].go ./"$1"_*_test.go
}

tests=()
for area in "$@"; do
  mapfile -t found < <(list_tests "$area")
  if [ ${#found[@]} = 0 ]; then
    echo "unknown e2e area \"$area\": choose from $(list_areas)" >&2
    exit 1
  fi
  tests+=("${found[@]}")
done
IFS='|'
echo "^(${tests[*]})\$"
