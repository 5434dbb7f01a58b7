#!/usr/bin/env bash
# Writes the systemd units for a prefix into a tree: install-units.sh PREFIX TREE
set -euo pipefail
prefix=$1 tree=$2

case $prefix in
*[\"\'\\[:cntrl:]]*)
  echo "systemd runs no program whose path has a quote, a backslash or a control character: give another PREFIX" >&2
  exit 1
  ;;
esac
install -D config/systemd/delegate-cgroups "$tree/libexec/slipway/delegate-cgroups"
for unit in config/systemd/*.service config/systemd/*.socket; do
  text=$(<"$unit")
  text=${text//\/usr\/local/"${prefix//%/%%}"}
  install -D -m 644 /dev/stdin "$tree/lib/systemd/system/${unit##*/}" <<<"$text"
done
