#!/usr/bin/env bash
# The body of "make up": starts Slipway in the background, and shows a first cluster.
set -euo pipefail

state=${SLIPWAY_STATE_DIR:-${XDG_STATE_HOME:-$HOME/.local/state}/slipway}
bin/slipway up --detach --state-dir "$state" >/dev/null
state=$(cd "$state" && pwd)

# The commands name their context, because the file keeps the one that its user last chose.
export PATH="$state/bin:$PATH" KUBECONFIG="$state/user.kubeconfig"
if [ -z "$(kubectl --context demo get cluster hello --ignore-not-found -o name)" ]; then
  kubectl slipway create hello --context demo --wait=false
fi
echo "waiting for hello to be Ready"
if ! kubectl --context demo wait cluster hello --for condition=Ready --timeout 5m >/dev/null; then
  kubectl slipway list --context demo -o wide >&2
  exit 1
fi
if ! said=$(kubectl slipway kubeconfig hello --context demo --file "$state/hello.kubeconfig" 2>&1); then
  echo "$said" >&2
  exit 1
fi
echo
echo "The cluster hello in root:demo has these namespaces:"
echo
kubectl --kubeconfig "$state/hello.kubeconfig" get namespaces

printf '
Next:

  export PATH=%q:"$PATH" KUBECONFIG=%q
  kubectl slipway create dev
  kubectl slipway use dev
  kubectl get namespaces

To stop: %smake down
' "$state/bin" "$state/user.kubeconfig" "${SLIPWAY_STATE_DIR:+SLIPWAY_STATE_DIR=$(printf %q "$state") }"
