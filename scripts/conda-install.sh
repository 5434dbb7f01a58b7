#!/bin/sh
# Installs a package of conda-forge into a folder: conda-install.sh PACKAGE FOLDER
set -eu
for conda in micromamba mamba conda "${MAMBA_EXE:-}" "${CONDA_EXE:-}"; do
  if command -v "$conda" >/dev/null 2>&1; then
    rm -rf "$2"
    exec "$conda" create --yes --quiet --prefix "$2" --override-channels --channel conda-forge "$1"
  fi
done
echo "cannot install $1: install micromamba, mamba or conda, or put the package's program on PATH" >&2
exit 1
