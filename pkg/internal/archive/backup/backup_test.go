package backup

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

// The files are from a real run, without its kcp and its k3s. Its key opens nothing else. They must never be edited.
const keyFile = "testdata/format1/snapshot.key"

func fixture(t *testing.T) []byte {
	content, err := os.ReadFile("testdata/format1/host.backup")
	require.NoError(t, err)
	return content
}

func TestABackupOfFormat1Opens(t *testing.T) {
	dir := state.Dir(filepath.Join(t.TempDir(), "state"))
	summary, err := Restore(t.Context(), bytes.NewReader(fixture(t)), dir, RestoreOptions{KeyFile: keyFile})
	require.NoError(t, err)
	require.Equal(t, []int{1, 1, 0}, []int{summary.Clusters, summary.Vaults, len(summary.Missing)})
	ids, err := dir.IDs()
	require.NoError(t, err)
	cluster, err := dir.Cluster(ids[0]).Load()
	require.NoError(t, err)
	require.Equal(t, dir.Path("k3s", cluster.Release.Version, "k3s"), cluster.Release.Binary)
	named, err := dir.Names().Resolve(state.ObjectName(cluster.Owner.LogicalCluster, "dev"))
	require.NoError(t, err)
	require.Equal(t, cluster.ID, named)
	secret, err := datastore.Get(
		t.Context(),
		datastore.SourceFor(dir.Cluster(cluster.ID)),
		"/registry/secrets/default/db",
	)
	require.NoError(t, err)
	require.NotEmpty(t, secret)
	records, err := dir.Snapshots().List()
	require.NoError(t, err)
	require.Len(t, records, 1)
	require.Equal(t, "prepared", records[0].Owner.Name)
	require.Equal(t, cluster.ID, records[0].Contents.Cluster)
	require.True(t, records[0].Stored)
	require.FileExists(t, filepath.Join(dir.Snapshots().Dir(), state.SnapshotName(records[0].ID)))

	t.Run("and what cannot be read is named, and spoils no other", func(t *testing.T) {
		_, err := state.Open(string(dir))
		require.NoError(t, err)
		garbage := []byte("this is no longer a datastore")
		require.NoError(t, os.WriteFile(dir.Cluster(cluster.ID).DatastoreFile(), garbage, 0o600))
		key, err := agestream.ReadKey(keyFile)
		require.NoError(t, err)
		var second bytes.Buffer
		written, err := Write(t.Context(), &second, dir, key)
		require.NoError(t, err)
		require.ErrorIs(t, written.Missing[0], datastore.ErrDamaged)
		other := state.Dir(t.TempDir())
		summary, err := Restore(t.Context(), &second, other, RestoreOptions{KeyFile: keyFile})
		require.NoError(t, err)
		require.Len(t, summary.Missing, 1)
		require.NoFileExists(t, other.Cluster(cluster.ID).DatastoreFile())
		require.FileExists(t, other.Workspaces().RestoreFile(cluster.Owner.LogicalCluster))
	})
}

func TestARestoreThatDoesNotEndLeavesNothingToStartOn(t *testing.T) {
	dir := state.Dir(t.TempDir())
	whole := fixture(t)
	_, err := Restore(t.Context(), bytes.NewReader(whole[:len(whole)-1]), dir, RestoreOptions{KeyFile: keyFile})
	require.ErrorIs(t, err, agestream.ErrDamaged)
	left, err := os.ReadDir(string(dir))
	require.NoError(t, err)
	require.Empty(t, left)

	require.NoError(t, os.WriteFile(dir.Path("host.json"), nil, 0o600))
	_, err = Restore(t.Context(), bytes.NewReader(whole), dir, RestoreOptions{KeyFile: keyFile})
	require.ErrorContains(t, err, "not empty")
	require.FileExists(t, dir.Path("host.json"))

	require.NoError(t, os.WriteFile(dir.RestoreMarker(), nil, 0o600)) // A killed restore leaves the marker.
	_, err = state.Open(string(dir))
	require.ErrorContains(t, err, "has not finished")
	_, err = Restore(t.Context(), bytes.NewReader(whole), dir, RestoreOptions{KeyFile: keyFile})
	require.NoError(t, err)
	_, err = state.Open(string(dir))
	require.NoError(t, err)
}
