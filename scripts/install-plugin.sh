#!/usr/bin/env bash
# Puts a build of the plugin into a folder, under both names that kubectl looks for: install-plugin.sh PROGRAM FOLDER
set -euo pipefail
name=${1##*/}

install -D "$1" "$2/$name"
# This is a hard link, because Windows lets few users unpack a symbolic link.
ln -f "$2/$name" "$2/${name/kubectl-/kubectl_complete-}"
