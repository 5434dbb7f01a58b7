package stack

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
)

// Fill writes ConfigMaps of one megabyte that does not compress, with a label of their prefix.
func (c Cluster) Fill(t *testing.T, prefix string, megabytes int) {
	t.Helper()
	configMaps, content := c.Client(t).CoreV1().ConfigMaps("default"), make([]byte, 1e6)
	for i := range megabytes {
		rand.Read(content)
		_, err := configMaps.Create(t.Context(), &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(prefix, "-", i), Labels: map[string]string{"fill": prefix}}, BinaryData: map[string][]byte{"b": content},
		}, metav1.CreateOptions{})
		Must(t, err)
	}
}

// DatastoreSize returns that of a cluster's SQLite file and of its log.
func (in *Instance) DatastoreSize(id string) (size int64) {
	for _, name := range []string{"state.db", "state.db-wal", "state.db-shm"} {
		if info, err := os.Stat(filepath.Join(in.ClusterDir(id), "data", name)); err == nil {
			size += info.Size()
		}
	}
	return size
}

// Snapshots lists a workspace's.
func (w Workspace) Snapshots(t *testing.T, flags ...string) []v1alpha1.Snapshot {
	t.Helper()
	var list v1alpha1.SnapshotList
	Must(t, json.Unmarshal([]byte(w.Kubectl(append([]string{"get", "snapshots", "-o", "json"}, flags...)...).Run(t)), &list))
	return list.Items
}

// Slipway returns a command of slipway on the instance's state folder.
func (in *Instance) Slipway(args ...string) Command {
	command := Slipway(append(args, "--state-dir", in.Dir)...)
	command.space = in.space
	return command
}
