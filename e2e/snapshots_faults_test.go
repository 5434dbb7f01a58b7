//go:build e2e

package e2e

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// snapshotFaults is a host that stores its snapshots in a bucket. The Snapshot "good" has 40 MB of ConfigMaps, which
// the cluster has since replaced with the ConfigMap "new".
type snapshotFaults struct {
	host   *stack.Standalone
	bucket *stack.Bucket
	w      stack.Workspace
	c      stack.Cluster
	// file is the name of "good" in the bucket.
	file string
}

func TestSnapshotFaults(t *testing.T) {
	parallel(t, 110*time.Second)
	bucket := stack.StartBucket(t)
	host := stack.StartStandalone(t, shared, bucket.Flags...)
	w := host.Workspace(t)
	c := w.CreateMinimal(t, "dev")
	c.Fill(t, "old", 40)
	w.Plugin("snapshot", "dev", "good").Run(t)
	require.Len(t, bucket.Names(t), 1)
	require.NoError(t, c.Client(t).CoreV1().ConfigMaps("default").
		DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: "fill=old"}))
	createConfigMap(t, c, "new")
	f := snapshotFaults{host, bucket, w, c, bucket.Names(t)[0]}

	t.Run("the file is encrypted, and has the status's hash", func(t *testing.T) {
		content := bucket.Read(t, f.file)
		assert.Equal(t, fmt.Sprintf("%x", sha256.Sum256([]byte(content))), w.Snapshot(t, "good").Status.SHA256)
		assert.False(t, strings.Contains(content, "/registry/"))
		stack.Contains(t, doctor(t, host.Instance), "ok    snapshot store: s3://")
	})
	t.Run("a truncated file", func(t *testing.T) {
		content := bucket.Read(t, f.file)
		bucket.Write(t, f.file, content[:len(content)/2])
		defer bucket.Write(t, f.file, content)
		f.requireRestoreRefused(t, v1alpha1.ReasonSnapshotDamaged, "cut short or damaged")
		waitForObjectReason(t, w, "snapshot", "good", v1alpha1.ReasonSnapshotDamaged)
	})
	t.Run("a wrong key", f.testWrongKey)
	t.Run("a stopped bucket server", f.testStoppedBucket)
	t.Run("a killed restore", f.testKilledRestore)
	t.Run("a restore that is killed after loading is not repeated", f.testRestoreNotRepeated)
	t.Run("a full disk", f.testFullDisk)
	t.Run("deleted Snapshots leave the bucket", func(t *testing.T) {
		w.Kubectl("delete", "snapshots", "--all").Run(t)
		stack.Eventually(t, "an empty bucket", func() error {
			left := bucket.Names(t)
			return stack.Expect(len(left) == 0, "it has %v", left)
		})
	})
}

func (f snapshotFaults) requireUnchanged(t *testing.T) {
	t.Helper()
	names, _ := listConfigMaps(t, f.c.Login)
	require.Equal(t, []string{"kube-root-ca.crt", "new"}, sets.List(names))
}

// requireRestoreRefused checks that a restore and a clone say why they fail, and that the cluster is not even stopped.
func (f snapshotFaults) requireRestoreRefused(t *testing.T, reason, message string) {
	t.Helper()
	keeper := f.host.PID(t, "keeper", f.c.ID())
	f.w.Patch(t, "dev", `{"restore":{"snapshot":"good"}}`)
	f.w.WaitForReason(t, "dev", v1alpha1.ConditionRestored, reason, message, "as it was")
	f.w.Plugin("restore", "dev", "good").Fails(t, message)
	require.Zero(t, f.w.Get(t, "dev").Spec.Restore)

	f.w.Plugin("clone", "good", "twin", "--mount=false").Fails(t, message)
	f.w.Plugin("delete", "twin").Run(t)
	require.Equal(t, keeper, f.host.PID(t, "keeper", f.c.ID()))
	f.requireUnchanged(t)
}

func (f snapshotFaults) testWrongKey(t *testing.T) {
	key := filepath.Join(f.host.Dir, "snapshot.key")
	require.NoError(t, os.Rename(key, key+".right"))
	f.w.Plugin("snapshot", "dev", "keyless").Fails(t, "cannot read its installation key")
	f.w.Kubectl("delete", "snapshot", "keyless").Run(t)

	other, err := age.GenerateX25519Identity()
	require.NoError(t, err)
	writeFile(t, key, other.String())
	f.requireRestoreRefused(t, v1alpha1.ReasonWrongKey, "does not open")
	require.NoError(t, os.Rename(key+".right", key))
}

func (f snapshotFaults) testStoppedBucket(t *testing.T) {
	f.bucket.Stop()
	f.requireRestoreRefused(t, v1alpha1.ReasonStoreUnavailable, "does not answer")
	f.w.Plugin("snapshot", "dev", "meanwhile").Fails(t, "does not answer", "waits on the host")
	stack.Contains(t, doctor(t, f.host.Instance), "FAIL  snapshot store")
	hash := f.w.Snapshot(t, "meanwhile").Status.SHA256

	f.bucket.Start(t)
	waitForObjectReason(t, f.w, "snapshot", "meanwhile", v1alpha1.ReasonStored)
	assert.Equal(t, hash, f.w.Snapshot(t, "meanwhile").Status.SHA256)
	assert.Len(t, f.bucket.Names(t), 2)
}

// testKilledRestore kills the provider while it loads the rows. The cluster must have all the old data or all the new.
func (f snapshotFaults) testKilledRestore(t *testing.T) {
	f.w.Plugin("snapshot", "dev", "before-the-kill").Run(t)
	sleepCluster(t, f.w, f.host.Instance, f.c)
	provider := f.host.PID(t, "provider", "")
	f.w.Patch(t, "dev", `{"restore":{"snapshot":"good","requestedAt":"to be killed"}}`)
	loading := func(context.Context) (bool, error) { return f.host.DatastoreSize(f.c.ID()) > 10e6, nil }
	require.NoError(t, wait.PollUntilContextTimeout(t.Context(), time.Millisecond, stack.Timeout, true, loading))
	stack.Freeze(t, provider)
	f.w.Patch(t, "dev", `{"restore":null}`)
	f.host.KillProvider(t)
	f.host.StartProvider(t)

	if names, _ := listConfigMaps(t, f.c.Login); !names.Has("new") {
		t.Log("the restore had finished")
		require.Len(t, names, 41)
		f.w.Plugin("restore", "dev", "before-the-kill").Run(t)
	}
	f.requireUnchanged(t)
}

func (f snapshotFaults) testRestoreNotRepeated(t *testing.T) {
	f.w.Plugin("snapshot", "dev", "small").Run(t)
	f.w.Plugin("restore", "dev", "small").Run(t)
	f.c.Apply(t, objectYAML("Namespace", "since"))

	// The record is as a provider leaves it that is killed just after the transaction.
	f.host.KillProvider(t)
	replaceInFile(t, filepath.Join(f.host.ClusterDir(f.c.ID()), "cluster.json"), `"done": true`, `"done": false`)
	f.host.StartProvider(t)
	f.w.Patch(t, "dev", `{"idleTimeout":"1h"}`)
	f.w.WaitForReason(t, "dev", v1alpha1.ConditionRestored, v1alpha1.ReasonRestored)
	f.c.Kubectl("get", "namespace", "since").Run(t)
}

func (f snapshotFaults) testFullDisk(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("mounting a small disk needs root")
	}
	sleepCluster(t, f.w, f.host.Instance, f.c)
	filesBefore := len(f.bucket.Names(t))
	snapshotsBefore := f.w.Snapshots(t)
	leaveForData := mountSmallDisk(t, filepath.Join(f.host.ClusterDir(f.c.ID()), "data"))
	leaveForSnapshots := mountSmallDisk(t, filepath.Join(f.host.Dir, "snapshots"))

	leaveForSnapshots(0)
	f.w.Plugin("snapshot", "dev", "squeezed").Fails(t, "is full")
	waitForObjectReason(t, f.w, "snapshot", "squeezed", v1alpha1.ReasonDiskFull)
	leaveForSnapshots(200)
	waitForObjectReason(t, f.w, "snapshot", "squeezed", v1alpha1.ReasonStored)

	leaveForData(20)
	f.w.Plugin("restore", "dev", "good").Fails(t, "is full", "as it was")
	f.requireUnchanged(t)
	leaveForData(200)
	f.w.Plugin("restore", "dev", "good").Run(t)
	names, _ := listConfigMaps(t, f.c.Login)
	require.Len(t, names, 41)

	// The records of the new Snapshots are on the small disk, so they are deleted before it is unmounted.
	for _, snapshot := range f.w.Snapshots(t) {
		if !slices.ContainsFunc(snapshotsBefore, func(s v1alpha1.Snapshot) bool { return s.Name == snapshot.Name }) {
			f.w.Kubectl("delete", "snapshot", snapshot.Name).Run(t)
		}
	}
	stack.Eventually(t, "their files to go", func() error {
		files := f.bucket.Names(t)
		return stack.Expect(len(files) == filesBefore, "there are %v", files)
	})
	f.w.Patch(t, "dev", `{"power":"Off"}`)
	waitForNoProcess(t, f.host.Instance, f.c.ID())
}
