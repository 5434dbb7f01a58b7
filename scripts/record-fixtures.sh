#!/usr/bin/env bash
# Records what later releases are tested against, from a real run of one release:
#
#   scripts/record-fixtures.sh SLIPWAY FORMAT PROTOCOL
#
# It writes a state folder with a sleeping cluster to e2e/testdata/, and the exchanges with that cluster's keeper to
# pkg/internal/protocol/keeperlink/testdata/. It needs root to mount a private /var/lib, because a state folder
# records its own path.
set -euo pipefail
if [ -z "${OWN_MOUNTS:-}" ]; then
  OWN_MOUNTS=1 exec unshare --mount "$0" "$(realpath "$1")" "$2" "$3"
fi
cd "$(dirname "$0")/.."
slipway=$1
folder=$PWD/e2e/testdata/format$2.tar.gz
exchanges=$PWD/pkg/internal/protocol/keeperlink/testdata/protocol$3.json
mkdir -p "$(dirname "$folder")" "$(dirname "$exchanges")"
mount -t tmpfs none /var/lib
mount -t tmpfs none /sys/fs/cgroup # otherwise the cluster's record would name a cgroup of this machine
go build -o /var/lib/wiretap ./pkg/internal/protocol/keeperlink/wiretap
export SLIPWAY_STATE_DIR=/var/lib/slipway KUBECONFIG=/var/lib/slipway/user.kubeconfig
export PATH=/var/lib/slipway/bin:$PATH KUBECACHEDIR=/var/lib/cache
trap 'jobs -p | xargs --no-run-if-empty kill; "$slipway" down' EXIT
"$slipway" up --detach --spares=0 --cluster-memory-mb=0 --kubeconfig-lifetime=87000h

kubectl slipway create dev --secrets=false --mount=false
kubectl slipway kubeconfig dev --file $SLIPWAY_STATE_DIR/dev.kubeconfig
inside() { kubectl --kubeconfig $SLIPWAY_STATE_DIR/dev.kubeconfig "$@"; }
inside create secret generic kept --from-literal=password=hunter2

/var/lib/wiretap $SLIPWAY_STATE_DIR/clusters/*/keeper.sock >"$exchanges" &
wiretap=$!
until [ -S $SLIPWAY_STATE_DIR/clusters/*/keeper.sock.tapped ] && inside get --raw /version; do sleep 0.1; done
url=$(kubectl get cluster dev -o jsonpath='{.status.URL}')
kubectl --server "$url" --insecure-skip-tls-verify get namespaces
"$slipway" status
kubectl patch cluster dev --type merge -p '{"spec":{"idleTimeout":"20m"}}'
kubectl slipway sleep dev
kill $wiretap
wait $wiretap
"$slipway" down

tar --directory $SLIPWAY_STATE_DIR --create --gzip --file "$folder" --owner=0 --group=0 --numeric-owner \
  --exclude='*.log' --exclude='keeper.sock*' \
  clusters names workspaces host.json snapshots.json snapshot.key dev.kubeconfig
