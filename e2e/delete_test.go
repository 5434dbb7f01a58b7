//go:build e2e

package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"slipway.dev/slipway/e2e/internal/stack"
)

// leftNothing checks that a cluster has no file, socket or process left. pids are those that it had.
func leftNothing(t *testing.T, in *stack.Instance, id string, pids ...int) {
	t.Helper()
	stack.Must(t, filepath.WalkDir(in.Dir, func(path string, _ fs.DirEntry, _ error) error {
		target, _ := os.Readlink(path)
		return stack.Holds(!strings.Contains(path, id) && target != id, "%s is left", path)
	}))
	// A process has released its lock a moment before the kernel shows it as ended.
	stack.Eventually(t, "the cluster's processes to end", func() error {
		for _, pid := range append(stack.Mentioning(t, "--id="+id), pids...) {
			if stack.Alive(pid) {
				return fmt.Errorf("%d is left", pid)
			}
		}
		return nil
	})
}

func TestARecreatedNameIsANewCluster(t *testing.T) {
	t.Parallel()
	w := shared.Workspace(t, stack.Bound, "alice")
	old := w.Create(t, "dev", "--secrets=false")
	old.Kubectl("create", "configmap", "old").Run(t)
	family := shared.Family(t, old.ID())
	exported := w.Kubectl("get", "cluster", "dev", "-o", "yaml").Run(t)

	stack.Contains(t, w.Kubectl("slipway", "delete", "dev").Run(t), "cluster.slipway.dev/dev deleted")
	leftNothing(t, shared, old.ID(), family...)
	w.Kubectl("get", "secret", "dev-kubeconfig").Fails(t, "NotFound")
	w.Kubectl("slipway", "delete", "dev").Fails(t, `there is no Cluster "dev"`)

	// From the old object's own text, with its finalizer, annotation and status.
	w.Kubectl("create", "-f", "-").With(exported).Run(t)
	w.Await(t, "condition=Ready", "cluster", "dev")
	fresh := w.Open(t, "dev")
	if fresh.ID() == old.ID() {
		t.Error("it has the old id")
	}
	fresh.Kubectl("get", "configmap", "old").Fails(t, "NotFound")
	old.Kubectl("get", "--raw", "/version").Fails(t, "unrecognized name")
	refused(t, withKeyOf(t, fresh, old))
}

func TestDeletionWorksAtAnyMoment(t *testing.T) {
	t.Parallel()
	w := shared.Workspace(t, stack.Bound, "alice")
	for i := range 5 {
		name := fmt.Sprint("brief-", i)
		w.Kubectl("slipway", "create", name, "--wait=false").Run(t)
		w.Kubectl("slipway", "delete", name).Run(t)
	}
	w.Apply(t, stack.Manifest("pending", "{version: v0.0.0}")+"---\n"+stack.Manifest("booting", "{}"))
	w.Await(t, "jsonpath={.status.phase}=Provisioning", "cluster", "booting")
	w.Kubectl("slipway", "delete", "pending", "booting").Run(t)
	log, err := os.ReadFile(filepath.Join(shared.Dir, "logs", "provider.log"))
	stack.Must(t, err)
	made := regexp.MustCompile(`msg=created workspace=`+w.Path+` cluster=\S+ id=(\w+)`).FindAllStringSubmatch(string(log), -1)
	if len(made) == 0 {
		t.Fatal("the log names no cluster of this workspace")
	}
	for _, match := range made {
		leftNothing(t, shared, match[1])
	}
}

func TestUnbindingAndDeletingAWorkspaceDeleteItsClustersAndItsVault(t *testing.T) {
	t.Parallel()
	for name, remove := range map[string]func(*testing.T, stack.Workspace){
		"the binding": func(t *testing.T, w stack.Workspace) {
			w.Kubectl("delete", "apibinding", "slipway.dev", "--timeout", stack.Patience.String()).Run(t)
		},
		"the workspace": func(t *testing.T, w stack.Workspace) {
			shared.Admin(t, "root").Kubectl("delete", "workspace", w.Name(), "--timeout", stack.Patience.String()).Run(t)
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := shared.Workspace(t, stack.Unbound, "alice")
			w.Kubectl("slipway", "bind").Run(t)
			c := w.Create(t, "dev")
			family := shared.Family(t, c.ID())
			w.Secret("put", "doomed", "a=1").Run(t)
			server, name := shared.VaultServer(t), w.Vault(t).LogicalCluster()
			stack.Contains(t, server.CLI(t, "secrets", "list").Run(t), name)
			remove(t, w)
			leftNothing(t, shared, c.ID(), family...)
			server.AwaitAbsent(t, name)
			server.AwaitAbsent(t, c.ID())
		})
	}
}
