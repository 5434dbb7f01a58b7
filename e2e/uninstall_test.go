//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"slipway.dev/slipway/e2e/internal/stack"
)

func TestUninstall(t *testing.T) {
	t.Parallel()
	const home = "root:leaving"
	host := newOwnHost(t, home)
	host.install(t, "--allow-bind", "alice-team")
	stopProvider := host.provider(t)
	admin := shared.Admin(t, home)
	uninstall := func(as stack.Login, flags ...string) stack.Command {
		return stack.Slipway(append([]string{"uninstall", "--kubeconfig", as.Kubeconfig, "--workspace", home}, flags...)...)
	}
	w := host.workspace(t)
	w.Kubectl("slipway", "create", "dev", "--power=Off", "--wait=false").Run(t)
	w.Apply(t, "{apiVersion: slipway.dev/v1alpha1, kind: Snapshot, metadata: {name: kept}, spec: {clusterName: dev}}")

	t.Log("it refuses while a Cluster exists, or it cannot tell")
	uninstall(admin.Login, "--unbind").Fails(t, "clusters still exist: delete dev in "+w.Path)
	uninstall(w.Login).Fails(t, "forbidden")
	admin.Kubectl("delete", "apiexportendpointslice", "slipway.dev").Run(t)
	uninstall(admin.Login, "--unbind").Fails(t, "dev in "+w.Path)
	host.install(t)

	t.Log("Snapshots and secrets go only when that is asked for, and the provider has seen to them")
	w.Kubectl("slipway", "delete", "dev").Run(t)
	uninstall(admin.Login).Fails(t, "still bound ("+w.Path+")", "secrets", "kept in "+w.Path)
	w.Await(t, "jsonpath={.metadata.finalizers[0]}=slipway.dev/vault", "vault", "default")
	stopProvider()
	uninstall(admin.Login, "--unbind", "--timeout=5s").Fails(t, "needs a provider to run")
	stopProvider = host.provider(t)
	w.Await(t, "delete", "apibinding", "slipway.dev")
	stopProvider()
	stack.Contains(t, uninstall(admin.Login).Run(t), "Uninstalled slipway.dev from "+home)

	left := admin.Kubectl("get", "-o", "name", exportsV1alpha1+",apiexportendpointslices,apiresourceschemas,workspacetypes,crds,clusterroles,clusterrolebindings,namespaces").Run(t)
	stack.Must(t, stack.Holds(!strings.Contains(left, "slipway"), "these are left:\n%s", left))
	stack.Contains(t, uninstall(admin.Login).Run(t), "Nothing to uninstall")

	t.Log("it can be installed again")
	host.install(t, "--allow-bind", "alice-team")
	w.Kubectl("slipway", "bind", "--export-path", home).Run(t)
	stack.Contains(t, uninstall(admin.Login, "--unbind").Run(t), "deleted APIBinding slipway.dev in "+w.Path, "Uninstalled")
}
