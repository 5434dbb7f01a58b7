#!/usr/bin/env bash
# The body of "make install": puts what "make build" made, and the components, in $DESTDIR$PREFIX. Only the
# systemd units hold the prefix, so the rest can be moved as a whole.
set -euo pipefail
umask 022

prefix=${PREFIX-/usr/local}
if [[ $prefix != /* ]]; then
  echo "PREFIX is \"$prefix\": give an absolute path, such as \"\$HOME/.local\"" >&2
  exit 1
fi
prefix=${prefix%/}
tree=$(realpath -ms -- "${DESTDIR:-}$prefix/")
doc=$tree/share/doc/slipway
put() { install -D -m 644 /dev/stdin "$1"; }

scripts/install-units.sh "$prefix" "$tree"
bin/slipway components bundle "$tree"
install -D bin/slipway "$tree/bin/slipway"
scripts/install-plugin.sh bin/kubectl-slipway "$tree/bin"

for name in slipway kubectl-slipway; do
  "bin/$name" completion bash | put "$tree/share/bash-completion/completions/$name"
  "bin/$name" completion zsh | put "$tree/share/zsh/site-functions/_$name"
  "bin/$name" completion fish | put "$tree/share/fish/vendor_completions.d/$name.fish"
  scripts/licenses.sh "bin/$name" | put "$doc/licenses/$name.txt"
done
for dir in "$tree"/libexec/slipway/*/; do
  name=$(basename "$dir")
  scripts/licenses.sh "$dir$name" | put "$doc/licenses/$name.txt"
done
find LICENSE README.md CHANGELOG.md docs config/argocd config/monitoring config/samples config/vault -type f |
  while read -r file; do
    put "$doc/$file" <"$file"
  done
