#!/usr/bin/env bash
# Checks the systemd units as they would be installed, in a temporary folder. It needs bin/slipway.
set -euo pipefail

fail() {
  echo "$1" >&2
  exit 1
}
command -v systemd-analyze >/dev/null ||
  fail "systemd-analyze is not on PATH: install the package systemd, which need not run"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
prefix="$work/100% R&D"
scripts/install-units.sh "$prefix" "$prefix"
ln -s "$PWD/bin" "$prefix/bin"
cd "$prefix/lib/systemd/system"

# systemd-analyze only warns about an unknown setting. It may also warn about this machine's own units.
report=$(systemd-analyze verify --man=no ./* 2>&1) || fail "$report"
! grep slipway <<<"$report" >&2 || fail "systemd-analyze has warnings about the units"

for unit in slipway-provider.service slipway-front.service; do
  grep -qx KillMode=process "$unit" || fail "$unit lacks KillMode=process, so stopping it would stop clusters"
  ! grep -E '^(Protect|Private|Restrict|SystemCall|Capability|DynamicUser|ProcSubset)' "$unit" >&2 ||
    fail "$unit confines the sandboxes that it starts"
done

sed -n 's|^Exec[A-Za-z]*=".*/bin/slipway" ||p' ./*.service | while read -ra args; do
  "$prefix/bin/slipway" "${args[@]}" --help >/dev/null
done
