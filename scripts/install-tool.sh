#!/bin/sh
# Puts a Go program in FOLDER/bin: install-tool.sh CONDA_PACKAGE GO_PACKAGE VERSION FOLDER
# conda-forge's build saves minutes of compiling. Without conda, the same version is built from source.
set -eu
if ! "$(dirname "$0")/conda-install.sh" "$1=$3" "$4"; then
  echo "building $2 from source instead" >&2
  GOBIN="$4/bin" go install "$2@v$3"
fi
