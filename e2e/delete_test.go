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
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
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

// deletedClusters returns the names that the workspace's deleted Clusters had, with the last deletion first.
func deletedClusters(t *testing.T, w stack.Workspace) []string {
	t.Helper()
	return strings.Fields(w.Kubectl("slipway", "list", "--deleted", "-o", "jsonpath={.items[*].status.clusterName}").Run(t))
}

func TestARecreatedNameIsANewClusterAndTheOldOneCanBeUndeleted(t *testing.T) {
	t.Parallel()
	w := shared.Workspace(t, stack.Bound, "alice")
	w.Apply(t, stack.Manifest("aged", "{power: 'Off', ttl: 1h}"))
	revoked := w.Create(t, "dev", "--secrets=false", "--ttl=1h", "--idle-timeout=7h")
	w.Kubectl("delete", "secret", "dev-kubeconfig").Run(t)
	w.Await(t, "create", "secret", "dev-kubeconfig")
	old := w.Open(t, "dev")
	old.Kubectl("create", "configmap", "old").Run(t)
	w.Apply(t, credential("guest", "role: admin, ttl: 1h"))
	guest, account := openCredential(t, w, "guest"), tokenOf(t, old, "default")
	family := shared.Family(t, old.ID())
	exported := w.Kubectl("get", "cluster", "dev", "-o", "yaml").Run(t)

	snapshots := askForSnapshots(t, w, "last")
	deletion := w.Kubectl("slipway", "delete", "dev").Try(t.Context())
	stack.Must(t, deletion.Err())
	stack.Contains(t, deletion.Stdout+deletion.Stderr, "cluster.slipway.dev/dev deleted", "kubectl slipway undelete dev")
	leftNothing(t, shared, old.ID(), family...)
	w.Kubectl("get", "secret", "dev-kubeconfig").Fails(t, "NotFound")
	w.Kubectl("slipway", "delete", "dev").Fails(t, `there is no Cluster "dev"`)
	w.Apply(t, snapshotManifest("too-late", "dev"))
	awaitSnapshot(t, w, "too-late", v1alpha1.ReasonNotTaken)

	// From the old object's own text, with its finalizer, annotation and status.
	w.Kubectl("create", "-f", "-").With(exported).Run(t)
	w.Await(t, "condition=Ready", "cluster", "dev")
	fresh := w.Open(t, "dev")
	require.NotEqual(t, old.ID(), fresh.ID())
	fresh.Kubectl("get", "configmap", "old").Fails(t, "NotFound")
	old.Kubectl("get", "--raw", "/version").Fails(t, "unrecognized name")
	refused(t, withKeyOf(t, fresh, old))

	t.Run("a Snapshot is of the cluster that it was asked of", func(t *testing.T) {
		w.Await(t, "condition=Ready", append([]string{"snapshot"}, snapshots...)...)
		for _, s := range w.Snapshots(t) {
			if s.Name == "too-late" {
				require.Nil(t, s.Status.TakenAt)
			} else {
				require.Equal(t, old.ID(), s.Status.ClusterID, s.Name)
			}
		}
	})

	t.Run("undelete", func(t *testing.T) {
		stack.Contains(t, w.Kubectl("slipway", "list", "--deleted").Run(t), "dev-", "in 6d23h")
		stack.Contains(t, w.Kubectl("slipway", "list", "--deleted", "-A").Run(t), w.Path)
		w.Kubectl("slipway", "undelete", "dev").Fails(t, "there is a Cluster dev")
		w.Kubectl("slipway", "undelete", "absent").Fails(t, `no deleted Cluster "absent"`)
		w.Kubectl("slipway", "delete", "--purge", "dev").Run(t)
		require.Equal(t, []string{"dev"}, deletedClusters(t, w))

		w.Kubectl("annotate", "deletedclusters", "--all", v1alpha1.UndeleteAsAnnotation+"=dev").Run(t)
		w.Await(t, "create", "cluster", "dev")
		w.Await(t, "condition=Ready", "cluster", "dev")
		back := w.Open(t, "dev")
		require.Equal(t, old.ID(), back.ID())
		require.Nil(t, back.Spec.TTL)
		require.Equal(t, 7*time.Hour, back.Spec.IdleTimeout.Duration)
		for _, login := range []stack.Login{old.Login, back.Login} {
			login.Kubectl("get", "configmap", "old").Run(t)
		}
		account.Kubectl("auth", "whoami").Run(t)
		refused(t, revoked.Login)
		refused(t, guest)
		stack.Eventually(t, "the kept copy to go", func() error { return stack.Holds(len(deletedClusters(t, w)) == 0, "it is still listed") })
	})

	t.Run("foreground deletion, which deletes the Secret first, revokes nothing", func(t *testing.T) {
		w.Patch(t, "dev", `{"power":"Off"}`) // which saves a boot
		w.Kubectl("delete", "cluster", "dev", "--cascade=foreground").Run(t)
		w.Kubectl("slipway", "undelete", "dev").Run(t)
		w.AwaitReason(t, "dev", v1alpha1.ConditionKubeconfigReady, v1alpha1.ReasonIssued)
		record, err := os.ReadFile(filepath.Join(shared.ClusterDir(old.ID()), "cluster.json"))
		stack.Must(t, err)
		require.Equal(t, 3, strings.Count(string(record), `"fingerprint"`), "one for each life of the cluster")
	})

	t.Run("purge", func(t *testing.T) {
		w.Kubectl("slipway", "delete", "dev").Run(t)
		kept := w.Kubectl("get", "deletedclusters", "-o", "jsonpath={.items[*].metadata.name}").Run(t)
		w.Kubectl("slipway", "delete", "--purge", "dev").Fails(t, "--purge "+kept)
		stack.Contains(t, w.Kubectl("slipway", "delete", "--purge", kept).Run(t), "deletedcluster.slipway.dev/"+kept)
		w.Kubectl("slipway", "undelete", "dev").Fails(t, `no deleted Cluster "dev"`)
		stack.Eventually(t, "its data to go", func() error {
			kept := shared.Slipway("recover").Run(t)
			return stack.Holds(!strings.Contains(kept, w.Path), "there is %s", kept)
		})
	})

	t.Run("a ttl that has run out when it is set counts from then", func(t *testing.T) {
		const ttl = 10 * time.Second
		<-time.After(time.Until(w.Get(t, "aged").CreationTimestamp.Add(ttl))) // it has usually passed by now
		changed := time.Now()
		w.Patch(t, "aged", `{"ttl":"10s"}`)
		w.AwaitReason(t, "aged", v1alpha1.ConditionReady, v1alpha1.ReasonPoweredOff)
		expires := w.Get(t, "aged").Status.ExpiresAt.UTC()
		require.False(t, expires.Before(changed.Add(ttl-time.Second)), "it expires at %s", expires)
		stack.Contains(t, w.Kubectl("get", "events", "--field-selector=reason=TTLRestarted").Run(t), expires.Format(time.RFC3339))
		w.Await(t, "delete", "cluster", "aged")
	})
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
