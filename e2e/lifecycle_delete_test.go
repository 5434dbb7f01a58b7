//go:build e2e

package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

func TestDeleteAndUndelete(t *testing.T) {
	parallel(t, 45*time.Second)
	w := shared.Workspace(t, stack.Bound, "alice")

	t.Run("a recreated name is a new cluster, and the old one can be undeleted", func(t *testing.T) {
		testRecreateAndUndelete(t, w)
	})
	t.Run("purge", func(t *testing.T) {
		w.CreateMinimal(t, "unwanted")
		w.Plugin("delete", "unwanted").Run(t)
		kept := jsonPath(t, w.Login, `{.items[?(@.status.clusterName=="unwanted")].metadata.name}`, "deletedclusters")
		w.Plugin("delete", "--purge", "unwanted").Fails(t, "--purge "+kept)
		stack.Contains(t, w.Plugin("delete", "--purge", kept).Run(t), "deletedcluster.slipway.dev/"+kept)
		w.Plugin("undelete", "unwanted").Fails(t, `no deleted Cluster "unwanted"`)
		stack.Eventually(t, "the data to go", func() error {
			listing := shared.Slipway("recover").Run(t)
			return stack.Expect(!strings.Contains(listing, w.Path), "there is %s", listing)
		})
	})
	t.Run("deletion works at any moment", func(t *testing.T) { testEarlyDeletion(t, w) })
}

func testRecreateAndUndelete(t *testing.T, w stack.Workspace) {
	revoked := w.CreateMinimal(t, "dev", "--ttl=1h", "--idle-timeout=7h")
	w.Kubectl("delete", "secret", "dev-kubeconfig").Run(t)
	w.Wait(t, "create", "secret", "dev-kubeconfig")
	old := w.Connect(t, "dev")
	createConfigMap(t, old, "old")
	guest, account := newCredential(t, w, "guest", "dev", "role: admin, ttl: 1h"),
		serviceAccountLogin(t, old, "default")
	exported := w.Kubectl("get", "cluster", "dev", "-o", "yaml").Run(t)

	snapshots := requestSnapshots(t, w, "dev", "last")
	deleteAndVerify(t, w, old)
	w.Apply(t, snapshotYAML("too-late", "dev"))
	waitForObjectReason(t, w, "snapshot", "too-late", v1alpha1.ReasonNotTaken)

	t.Log("the old object's own text, with its finalizer, annotation and status, makes a new cluster")
	w.Kubectl("create", "-f", "-").WithStdin(exported).Run(t)
	w.Wait(t, "condition=Ready", "cluster", "dev")
	fresh := w.Connect(t, "dev")
	require.NotEqual(t, old.ID(), fresh.ID())
	requireNoConfigMap(t, fresh.Login, "old")
	assertRefused(t, old.GetJSON(t, "/version", nil), "unrecognized name")
	requireUnauthorized(t, withCertificateOf(t, fresh, old))

	t.Log("a Snapshot is of the cluster that had the name when the Snapshot was created")
	waitForSnapshots(t, w, snapshots...)
	for _, name := range snapshots {
		assert.Equal(t, old.ID(), w.Snapshot(t, name).Status.ClusterID, name)
	}
	assert.Nil(t, w.Snapshot(t, "too-late").Status.TakenAt)

	t.Log("an undelete needs the name to be free")
	stack.Contains(t, w.Plugin("list", "--deleted").Run(t), "dev-", "in 6d23h")
	stack.Contains(t, w.Plugin("list", "--deleted", "-A").Run(t), w.Path)
	w.Plugin("undelete", "dev").Fails(t, "there is a Cluster dev")
	w.Plugin("undelete", "absent").Fails(t, `no deleted Cluster "absent"`)
	w.Plugin("delete", "--purge", "dev").Run(t)
	require.Equal(t, []string{"dev"}, deletedClusters(t, w))

	t.Log("it brings back the id, the data and the spec without the ttl, and no revoked credential")
	w.Kubectl("annotate", "deletedclusters", "--all", v1alpha1.UndeleteAsAnnotation+"=dev").Run(t)
	w.WaitForReady(t, "dev", v1alpha1.ReasonServing)
	back := w.Connect(t, "dev")
	require.Equal(t, old.ID(), back.ID())
	assert.Nil(t, back.Spec.TTL)
	assert.Equal(t, 7*time.Hour, back.Spec.IdleTimeout.Duration)
	requireConfigMap(t, old.Login, "old")
	requireConfigMap(t, back.Login, "old")
	requireAuthenticated(t, account)
	requireUnauthorized(t, revoked.Login)
	requireUnauthorized(t, guest)
	waitForDeletedClusters(t, w)

	w.Kubectl("delete", "snapshots", "--all").Run(t)
	w.Patch(t, "dev", `{"power":"Off"}`)
}

func deleteAndVerify(t *testing.T, w stack.Workspace, c stack.Cluster) {
	t.Helper()
	pids := shared.ClusterPIDs(t, c.ID())
	result := w.Plugin("delete", "dev").Try(t.Context())
	require.NoError(t, result.Err())
	stack.Contains(t, result.Stdout+result.Stderr, "cluster.slipway.dev/dev deleted", "kubectl slipway undelete dev")
	requireNothingLeft(t, shared, c.ID(), pids...)
	w.Kubectl("get", "secret", "dev-kubeconfig").Fails(t, "NotFound")
	w.Plugin("delete", "dev").Fails(t, `there is no Cluster "dev"`)
}

func testEarlyDeletion(t *testing.T, w stack.Workspace) {
	for i := range 3 {
		name := fmt.Sprint("early-", i)
		w.Plugin("create", name, "--wait=false").Run(t)
		w.Plugin("delete", name).Run(t)
	}
	w.Apply(t, stack.ClusterYAML("early-pending", "{version: v0.0.0}"), stack.ClusterYAML("early-booting", "{}"))
	w.WaitForCluster(t, "early-booting", func(c *v1alpha1.Cluster) error {
		return stack.Expect(c.Status.ID != "", "it has no id")
	})
	w.Plugin("delete", "early-pending", "early-booting").Run(t)

	created := regexp.MustCompile(`msg=created workspace=` + w.Path + ` cluster=early-\S+ id=(\w+)`)
	matches := created.FindAllStringSubmatch(readFile(t, shared.Dir, "logs", "provider.log"), -1)
	require.NotEmpty(t, matches, "the provider's log names none of these clusters")
	for _, match := range matches {
		requireNothingLeft(t, shared, match[1])
	}
}

func TestDeletingAWorkspaceDeletesItsClustersAndItsVault(t *testing.T) {
	parallel(t, 20*time.Second)
	w := shared.Workspace(t, stack.Bound, "alice")
	c := w.Create(t, "dev")
	pids := shared.ClusterPIDs(t, c.ID())
	w.Secret("put", "app", "a=1").Run(t)
	server, engine := shared.VaultServer(t), w.Vault(t).LogicalCluster()
	stack.Contains(t, server.CLI(t, "secrets", "list").Run(t), engine)

	shared.Admin(t, "root").Kubectl("delete", "workspace", w.Name(), "--timeout", stack.Timeout.String()).Run(t)
	requireNothingLeft(t, shared, c.ID(), pids...)
	server.WaitForRemoval(t, engine)
	server.WaitForRemoval(t, c.ID())
}
