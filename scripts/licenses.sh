#!/usr/bin/env bash
# Prints the licence files of Go, and of each module that is linked into a program: licenses.sh PROGRAM
set -euo pipefail
shopt -s nullglob nocaseglob

cache=$(go env GOMODCACHE)
show() {
  local title=$1 dir=$2 file found=
  for file in "$dir"/{licen[cs]e,unlicen[cs]e,copying,notice,patents}*; do
    if [[ -f $file && $file != *.go ]]; then
      printf '\n======== %s: %s\n\n%s\n' "$title" "${file##*/}" "$(<"$file")"
      found=1
    fi
  done
  [ -n "$found" ] || printf '\n======== %s has no licence file at its top\n' "$title"
}

echo "The licences of what ${1##*/} is built from. The source of each is the Go module of that name and version."
[ "${1##*/}" != kcp ] || cat <<'END'
Slipway has changed these files in kcp's pkg:
  admission/{workspace,logicalcluster}/admission.go
  embeddedetcd/config.go
  informer/informer.go
  reconciler/core/logicalclusterdeletion/logicalcluster_deletion_controller.go
  reconciler/garbagecollector/garbagecollector_controller.go
  reconciler/kubequota/kubequota_controller.go
  reconciler/tenancy/workspace/workspace_reconcile.go
  server/{cache,config,localproxy,virtual,openapiv3/servicecache}.go
It has also changed pkg/storage/cacher/watch_cache.go in kcp's k8s.io/apiserver. The files that it has added to the two
modules are named slipway_*.go.
END
[ "${1##*/}" != k3s ] || cat <<'END'
Slipway has changed these files:
  k3s: cmd/server/main.go, pkg/authenticator/passwordfile/passwordfile.go, pkg/util/api.go
  k8s.io/kubernetes: pkg/registry/{rbac/rest/storage_rbac,scheduling/rest/storage_scheduling}.go
  k8s.io/apiserver: pkg/endpoints/handlers/get.go, pkg/storage/{cacher/delegator,etcd3/stats}.go,
    pkg/server/dynamiccertificates/dynamic_{cafile,serving}_content.go
  k8s.io/apiextensions-apiserver: pkg/apiserver/apiserver.go
It has added pkg/collector to k3s, and pkg/slipway to k8s.io/apiserver.
END
show Go "$(go env GOROOT)"

# A line with => replaces the module on the line before it, unless the replacement is a folder. A patched copy's folder
# is named after its original. sed appends the module's escaped path in the module cache.
go version -m "$1" | awk '
  $1 == "mod" || $1 == "dep" { modules[++n] = $2 "@" $3 }
  $1 == "=>" && $2 !~ /^[.\/]/ { modules[n] = $2 "@" $3 }
  $1 == "=>" && sub(/^\.\/patched\//, "", $2) { modules[n] = $2 }
  END { for (i = 1; i <= n; i++) if (modules[i] !~ /^slipway\.dev\//) print modules[i] }
' | sed -E 'h; s/[[:upper:]]/!\L&/g; H; x; s/\n/ /' | while read -r module path; do
  [ -d "$cache/$path" ] || (cd / && go mod download "$module")
  show "$module" "$cache/$path"
done
