#!/usr/bin/env bash
# The body of "make up": starts Slipway in the background, and shows a first cluster.
set -euo pipefail

state=${SLIPWAY_STATE_DIR:-${XDG_STATE_HOME:-$HOME/.local/state}/slipway}
bin/slipway up --detach --state-dir "$state" >/dev/null
state=$(cd "$state" && pwd)

export PATH="$state/bin:$PATH" KUBECONFIG="$state/user.kubeconfig"
if [ -z "$(kubectl get cluster hello --ignore-not-found -o name)" ]; then
  kubectl slipway create hello --wait=false
fi
echo "waiting for hello to be Ready"
if ! kubectl wait cluster hello --for condition=Ready --timeout 5m >/dev/null; then
  kubectl slipway list -o wide >&2
  exit 1
fi
(umask 077 && kubectl slipway kubeconfig hello >"$state/hello.kubeconfig")
echo
echo "The cluster hello in root:demo has these namespaces:"
echo
kubectl --kubeconfig "$state/hello.kubeconfig" get namespaces

printf '
Next:

  export PATH=%q:"$PATH" KUBECONFIG=%q
  kubectl slipway create dev
  kubectl slipway kubeconfig dev --file dev.kubeconfig
  kubectl --kubeconfig dev.kubeconfig get namespaces

To stop: %smake down
' "$state/bin" "$state/user.kubeconfig" "${SLIPWAY_STATE_DIR:+SLIPWAY_STATE_DIR=$(printf %q "$state") }"
