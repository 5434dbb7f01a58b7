package stack

import (
	"crypto/rand"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
)

// Fill writes ConfigMaps of one incompressible megabyte each, with the label fill=PREFIX.
func (c Cluster) Fill(t *testing.T, prefix string, megabytes int) {
	t.Helper()
	configMaps, content := c.Client(t).CoreV1().ConfigMaps("default"), make([]byte, 1e6)
	for i := range megabytes {
		rand.Read(content)
		_, err := configMaps.Create(t.Context(), &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(prefix, "-", i), Labels: map[string]string{"fill": prefix}},
			BinaryData: map[string][]byte{"b": content},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
	}
}

// DatastoreSize returns the size of a cluster's SQLite file together with its write-ahead log.
func (in *Instance) DatastoreSize(id string) (size int64) {
	for _, name := range []string{"state.db", "state.db-wal", "state.db-shm"} {
		if info, err := os.Stat(filepath.Join(in.ClusterDir(id), "data", name)); err == nil {
			size += info.Size()
		}
	}
	return size
}

// Snapshots lists the workspace's Snapshots.
func (w Workspace) Snapshots(t *testing.T) []v1alpha1.Snapshot {
	t.Helper()
	var list v1alpha1.SnapshotList
	require.NoError(t, w.GetJSON(t, APIPath+"/snapshots", &list))
	return list.Items
}

// Snapshot reads one Snapshot.
func (w Workspace) Snapshot(t *testing.T, name string) *v1alpha1.Snapshot {
	t.Helper()
	var snapshot v1alpha1.Snapshot
	require.NoError(t, w.GetJSON(t, APIPath+"/snapshots/"+name, &snapshot))
	return &snapshot
}

// DiskUsage returns the size of a cluster's files, without its logs.
func (in *Instance) DiskUsage(t *testing.T, id string) (size int64) {
	t.Helper()
	require.NoError(t, filepath.Walk(in.ClusterDir(id), func(_ string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		if info.Name() == "logs" {
			return filepath.SkipDir
		}
		size += info.Size()
		return nil
	}))
	return size
}

// ManifestsSpec returns the spec of a ClusterTemplate that installs some objects, which are given in YAML.
func ManifestsSpec(t *testing.T, release string, objects ...string) string {
	t.Helper()
	var items []string
	for _, object := range objects {
		item, err := yaml.YAMLToJSON([]byte(object))
		require.NoError(t, err)
		items = append(items, string(item))
	}
	return fmt.Sprintf("{content: [{name: %s, manifests: [%s]}]}", release, strings.Join(items, ", "))
}
