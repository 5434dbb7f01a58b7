//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// waitForKept waits until the host keeps exactly count deleted things, and returns the kind and the name of each.
func waitForKept(t *testing.T, in *stack.Instance, count int) (names []string) {
	t.Helper()
	stack.Eventually(t, fmt.Sprint(count, " kept things"), func() error {
		names = nil
		for _, item := range in.Status(t).Kept {
			names = append(names, strings.TrimSpace(item.Kind+" "+item.Name))
		}
		return stack.Expect(len(names) == count, "there are %v", names)
	})
	return names
}

// TestRetentionIsAWayBackFromUnbinding follows one workspace's data through an unbinding, a recovery, the deletion of
// the workspace, a recovery into another, and the end of its retention.
func TestRetentionIsAWayBackFromUnbinding(t *testing.T) {
	parallel(t, 100*time.Second)
	host := stack.StartStandalone(t, shared, "--retention=1h")
	w := host.Workspace(t)
	c := w.Create(t, "dev", "--mount=false", "--idle-timeout=7h", "--dns-domain=kept.local")
	c.Apply(t, secretYAML("db", "password", "hunter2"))
	w.Secret("put", "app", "password=old").Run(t)
	w.Secret("put", "busy", "password=old").Run(t)
	w.Plugin("snapshot", "dev", "mine").Run(t)
	w.Plugin("snapshot", "dev", "unwanted").Run(t)
	w.CreateMinimal(t, "brief", "--ttl=1h", "--power=Off", "--from-snapshot=mine")
	w.WaitForReason(t, "brief", v1alpha1.ConditionRestored, v1alpha1.ReasonRestored)
	w.Kubectl("delete", "snapshot", "unwanted").Run(t)
	w.Plugin("delete", "brief").Run(t)

	t.Log("unbinding stops the clusters, and keeps all that the user has not deleted for good")
	pids := host.ClusterPIDs(t, c.ID())
	w.Kubectl("delete", "apibinding", v1alpha1.ExportName).Run(t)
	kept := waitForKept(t, host.Instance, 4)
	require.ElementsMatch(t, []string{"Vault", "Snapshot mine", "Cluster dev", "Cluster brief"}, kept)
	requireNothingLeft(t, host.Instance, c.ID(), pids...)
	host.Slipway("recover", w.Path).Fails(t, "not bound")
	stack.Slipway("recover", "--state-dir", t.TempDir()).Fails(t, "no state folder", "--state-dir")
	host.Slipway("recover", "root:nowhere").Fails(t, "nothing is kept")

	recoverInPlace(t, host, w, c)
	other := recoverIntoAnother(t, host, w)

	t.Log("all data goes when its retention ends")
	host.RestartProvider(t, "--retention=15s")
	other.Kubectl("delete", "snapshots", "--all").Run(t)
	other.Plugin("delete", "dev").Run(t)
	waitForKept(t, host.Instance, 1)
	stack.Eventually(t, "all data to go", func() error {
		left, err := os.ReadDir(filepath.Join(host.Dir, "snapshots"))
		return cmp.Or(err, stack.Expect(len(left) == 0, "there is %v", left))
	})
}

func recoverInPlace(t *testing.T, host *stack.Standalone, w stack.Workspace, c stack.Cluster) {
	t.Log("a new binding lists the deleted clusters again, and has an empty vault")
	host.Bind(t, w)
	w.Vault(t)
	waitForDeletedClusters(t, w, "dev", "brief")
	brief := jsonPath(t, w.Login, `{.items[?(@.status.clusterName=="brief")].metadata.name}`, "deletedclusters")
	w.Kubectl("delete", "deletedcluster", brief).Run(t)
	w.Secret("get", "app").Fails(t)
	w.Secret("put", "busy", "password=new").Run(t)

	t.Log("recover puts back the cluster, the Snapshot, and the secrets whose paths are free")
	stack.Contains(t, host.Slipway("recover", w.Path).Run(t),
		"put back in the vault of "+w.Path+": 1; left out, as their paths are in use: 1", "the Cluster dev")
	w.WaitForReady(t, "dev", v1alpha1.ReasonServing)
	waitForSnapshots(t, w, "mine")
	back := w.Connect(t, "dev")
	assert.Equal(t, c.ID(), w.Snapshot(t, "mine").Status.ClusterID)
	assert.Equal(t, 7*time.Hour, back.Spec.IdleTimeout.Duration)
	assert.Equal(t, "kept.local", back.Spec.Networking.DNSDomain)
	waitForSecretValue(t, back, "db", "password", "hunter2")
	requireUnauthorized(t, withCertificateOf(t, back, c))
	assert.Equal(t, "old", vaultPassword(t, w, "app"))
	assert.Equal(t, "new", vaultPassword(t, w, "busy"))

	w.WaitForReason(t, "dev", v1alpha1.ConditionSecretsReady, v1alpha1.ReasonIdle)
	back.Apply(t, stack.ExternalSecretYAML("synced", "app", "1h"))
	waitForSecretValue(t, back, "synced", "password", "old")

	waitForKept(t, host.Instance, 1)
	host.Slipway("recover", "--discard", host.Status(t).Kept[0].ID).Run(t)
	waitForKept(t, host.Instance, 0)
}

func recoverIntoAnother(t *testing.T, host *stack.Standalone, w stack.Workspace) (other stack.Workspace) {
	t.Log("what a deleted workspace had goes into another")
	other = host.Workspace(t)
	shared.Admin(t, "root").Kubectl("delete", "workspace", w.Name()).Run(t)
	waitForKept(t, host.Instance, 4)
	host.Slipway("recover", w.Path).Fails(t, "--into")
	other.Vault(t)
	host.Slipway("recover", w.Path, "--into", other.Path).Run(t)

	other.WaitForReady(t, "dev", v1alpha1.ReasonServing)
	waitForSecretValue(t, other.Connect(t, "dev"), "synced", "password", "old")
	assert.Equal(t, "new", vaultPassword(t, other, "busy"))
	host.Slipway("recover", "--discard", w.Path).Run(t)
	return other
}
