//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

func TestVersions(t *testing.T) {
	parallel(t, 60*time.Second)
	minor, err := strconv.Atoi(strings.Split(stable, ".")[1])
	require.NoError(t, err)
	nextMinor := strings.Replace(stable, fmt.Sprint(".", minor, "."), fmt.Sprint(".", minor+1, "."), 1)

	dir, store := t.TempDir(), t.TempDir()
	catalog, nextBinary, newerBinary := dir+"/catalog.yaml", dir+"/k3s-next", dir+"/k3s-newer"
	require.NoError(t, copyK3sAs(nextMinor, component(t, "k3s"), nextBinary))
	require.NoError(t, os.Symlink(newerK3s(), newerBinary))
	publish := func(channelVersion string) {
		writeFile(t, catalog, fmt.Sprintf(`
versions: [{version: %s, binary: %q}, {version: %s, binary: %q}, {version: %s, binary: %q}]
channels: [{name: stable, version: %s}]
`, stable, component(t, "k3s"), newer, newerBinary, nextMinor, nextBinary, channelVersion))
	}
	publish(stable)

	host := stack.StartStandalone(t, shared, "--catalog", catalog, "--snapshot-store", store)
	w := host.Workspace(t)
	c := w.CreateMinimal(t, "dev")
	createConfigMap(t, c, "kept")

	t.Run("an unknown version is refused with the choices", func(t *testing.T) {
		testUnknownVersion(t, host.Instance, w, c)
	})
	t.Run("an awake cluster follows its channel, and never goes back", func(t *testing.T) {
		stack.Contains(t, strings.Join(strings.Fields(w.Plugin("catalog").Run(t)), " "),
			stable+" stable "+newer+" <none>")
		publish(newer)
		w.Wait(t, "jsonpath={.status.version}="+newer, "cluster", "dev")
		w.WaitForUpToDate(t, "dev", v1alpha1.ReasonCurrent)
		requireVersion(t, c, newer)
		requireConfigMap(t, c.Login, "kept")

		// The host runs its own copy, so that nothing that happens to the operator's file affects a cluster.
		running, err := os.Stat(fmt.Sprintf("/proc/%d/exe", host.PID(t, "slot", c.ID())))
		require.NoError(t, err)
		ownCopy, err := os.Stat(filepath.Join(host.Dir, "k3s", newer, "k3s"))
		require.NoError(t, err)
		operators, err := os.Stat(newerBinary)
		require.NoError(t, err)
		assert.True(t, os.SameFile(running, ownCopy))
		assert.False(t, os.SameFile(running, operators))

		w.Patch(t, "dev", `{"version":"`+stable+`"}`)
		w.WaitForUpToDate(t, "dev", v1alpha1.ReasonVersionRefused, "older version")
	})
	t.Run("a minor upgrade waits for a snapshot that leads back", func(t *testing.T) {
		testMinorUpgrade(t, w, c, nextMinor, store)
	})
}

func testUnknownVersion(t *testing.T, in *stack.Instance, w stack.Workspace, c stack.Cluster) {
	w.Plugin("create", "unknown", "--version=v1.2.3").Fails(t, `"v1.2.3" is not in the catalog`, stable, newer)
	w.WaitForReady(t, "unknown", v1alpha1.ReasonUnknownVersion, stable, newer)
	w.Kubectl("get", "events", "--field-selector=type=Warning").Retry(t, v1alpha1.ReasonUnknownVersion)
	w.Plugin("create", "unknown").Fails(t, "already exists", "give another name")

	t.Log("a running cluster is not disturbed")
	slot := in.PID(t, "slot", c.ID())
	w.Patch(t, "dev", `{"version":"v1.2.3"}`)
	w.WaitForUpToDate(t, "dev", v1alpha1.ReasonUnknownVersion)
	assert.Equal(t, slot, in.PID(t, "slot", c.ID()))
	assert.Equal(t, v1alpha1.ClusterReady, w.Get(t, "dev").Status.Phase)
	w.Patch(t, "dev", `{"version":null}`)
}

func testMinorUpgrade(t *testing.T, w stack.Workspace, c stack.Cluster, nextMinor, store string) {
	previous := w.Get(t, "dev").Status.Version
	require.NoError(t, os.Remove(store))
	w.Patch(t, "dev", `{"version":"`+nextMinor+`"}`)
	w.WaitForUpToDate(t, "dev", v1alpha1.ReasonSnapshotFailed, "waits for a snapshot", "does not answer")
	require.Equal(t, previous, w.Get(t, "dev").Status.Version)

	require.NoError(t, os.Mkdir(store, 0o700))
	w.WaitForUpToDate(t, "dev", v1alpha1.ReasonCurrent)
	requireVersion(t, c, nextMinor)
	createConfigMap(t, c, "after")
	snapshots := w.Snapshots(t)
	require.Len(t, snapshots, 1)
	assert.Equal(t, previous, snapshots[0].Status.Version)
	assert.Equal(t, v1alpha1.CauseUpgrade, snapshots[0].Labels[v1alpha1.CauseLabel])

	w.Plugin("snapshot", "dev", "upgraded").Run(t)
	w.Plugin("restore", "dev", snapshots[0].Name, "--version", previous).Run(t)
	requireVersion(t, c, previous)
	names, _ := listConfigMaps(t, c.Login)
	assert.Equal(t, []string{"kept", "kube-root-ca.crt"}, sets.List(names))
	w.Plugin("restore", "dev", "upgraded").Fails(t, "the Snapshot is of "+nextMinor)
}
