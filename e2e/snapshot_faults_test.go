//go:build e2e

package e2e

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

func awaitSnapshot(t *testing.T, w stack.Workspace, name, reason string) {
	t.Helper()
	w.Await(t, "jsonpath={.status.conditions[0].reason}="+reason, "snapshot", name)
}

// smallDisk puts one over a folder, with the folder's files. leave fills it until only so much is free.
func smallDisk(t *testing.T, folder string) (leave func(megabytes int64)) {
	t.Helper()
	files := filepath.Join(t.TempDir(), "files")
	stack.Must(t, os.CopyFS(files, os.DirFS(folder)))
	stack.Must(t, unix.Mount("tmpfs", folder, "tmpfs", 0, "size=200m,mode=0700"))
	t.Cleanup(func() { stack.Must(t, unix.Unmount(folder, unix.MNT_DETACH)) })
	stack.Must(t, os.CopyFS(folder, os.DirFS(files)))
	return func(megabytes int64) {
		ballast, err := os.Create(filepath.Join(folder, "ballast"))
		stack.Must(t, err)
		defer ballast.Close()
		var disk unix.Statfs_t
		stack.Must(t, unix.Statfs(folder, &disk))
		if extra := int64(disk.Bavail)*disk.Bsize - megabytes<<20; extra > 0 {
			stack.Must(t, unix.Fallocate(int(ballast.Fd()), 0, 0, extra))
		}
	}
}

func TestFaultsOfSnapshotsLoseNothing(t *testing.T) {
	t.Parallel()
	bucket := stack.StartBucket(t)
	in := stack.Start(t, bucket.Flags...)
	w := in.Demo()
	c := w.Create(t, "dev", "--secrets=false")
	c.Fill(t, "old", 40)
	w.Kubectl("slipway", "snapshot", "dev", "good").Run(t)
	require.Len(t, bucket.Names(t), 1)
	file := bucket.Names(t)[0]
	whole := bucket.Read(t, file)
	require.Equal(t, fmt.Sprintf("%x", sha256.Sum256([]byte(whole))), w.Snapshots(t)[0].Status.SHA256)
	require.NotContains(t, whole, "/registry/")
	stack.Contains(t, in.Slipway("doctor").Try(t.Context()).Stdout, "ok    snapshot store: s3://")
	c.Kubectl("delete", "configmaps", "-l", "fill=old").Run(t)
	c.Kubectl("create", "configmap", "new").Run(t)
	isNew := func(t *testing.T) {
		t.Helper()
		names, _ := configMaps(t, c.Login)
		require.Equal(t, []string{"kube-root-ca.crt", "new"}, sets.List(names))
	}
	// refusedFor checks that a restore says why it cannot be done, and has not so much as stopped the cluster.
	refusedFor := func(t *testing.T, reason, words string) {
		t.Helper()
		keeper := in.PID(t, "keeper", c.ID())
		w.Patch(t, "dev", `{"restore":{"snapshot":"good"}}`)
		stack.Contains(t, w.AwaitReason(t, "dev", v1alpha1.ConditionRestored, reason), words, "as it was")
		w.Kubectl("slipway", "restore", "dev", "good").Fails(t, words)
		require.Zero(t, w.Get(t, "dev").Spec.Restore)
		w.Kubectl("slipway", "clone", "good", "twin").Fails(t, words)
		w.Kubectl("slipway", "delete", "twin").Run(t)
		require.Equal(t, keeper, in.PID(t, "keeper", c.ID()))
		isNew(t)
	}

	t.Run("cut short", func(t *testing.T) {
		bucket.Write(t, file, whole[:len(whole)/2])
		defer bucket.Write(t, file, whole)
		refusedFor(t, v1alpha1.ReasonSnapshotDamaged, "cut short or damaged")
		awaitSnapshot(t, w, "good", v1alpha1.ReasonSnapshotDamaged)
	})

	t.Run("a wrong key", func(t *testing.T) {
		key := filepath.Join(in.Dir, "snapshot.key")
		stack.Must(t, os.Rename(key, key+".right"))
		w.Kubectl("slipway", "snapshot", "dev", "keyless").Fails(t, "cannot read its key")
		w.Kubectl("delete", "snapshot", "keyless").Run(t)
		other, err := age.GenerateX25519Identity()
		stack.Must(t, cmp.Or(err, os.WriteFile(key, []byte(other.String()), 0o600)))
		refusedFor(t, v1alpha1.ReasonWrongKey, "does not open")
		stack.Must(t, os.Rename(key+".right", key))
	})

	t.Run("a stopped bucket server", func(t *testing.T) {
		bucket.Stop()
		refusedFor(t, v1alpha1.ReasonStoreUnavailable, "does not answer")
		w.Kubectl("slipway", "snapshot", "dev", "meanwhile").Fails(t, "does not answer", "waits on the host")
		stack.Contains(t, in.Slipway("doctor").Try(t.Context()).Stdout, "FAIL  snapshot store")
		taken := w.Snapshots(t, "--field-selector=metadata.name=meanwhile")[0].Status
		bucket.Start(t)
		awaitSnapshot(t, w, "meanwhile", v1alpha1.ReasonStored)
		require.Equal(t, taken.SHA256, w.Snapshots(t, "--field-selector=metadata.name=meanwhile")[0].Status.SHA256)
		require.Len(t, bucket.Names(t), 2)
	})

	t.Run("a killed restore", func(t *testing.T) {
		w.Kubectl("slipway", "sleep", "dev").Run(t)
		asleep(t, w, in, c)
		provider := in.PID(t, "provider", "")
		w.Patch(t, "dev", `{"restore":{"snapshot":"good","requestedAt":"to be killed"}}`)
		stack.Must(t, wait.PollUntilContextTimeout(t.Context(), time.Millisecond, stack.Patience, true, func(context.Context) (bool, error) {
			return in.DatastoreSize(c.ID()) > 10e6, nil
		}))
		stack.Freeze(t, provider)
		w.Patch(t, "dev", `{"restore":null}`)
		stack.Kill(t, provider)
		if names, _ := configMaps(t, c.Login); !names.Has("new") {
			t.Log("the restore had ended")
			require.Len(t, names, 41)
			w.Kubectl("slipway", "restore", "dev", "meanwhile").Run(t)
		}
		isNew(t)
	})

	// restartWith has the next provider find the cluster's file otherwise than it was.
	restartWith := func(t *testing.T, pattern, replacement string) {
		t.Helper()
		provider, path := in.PID(t, "provider", ""), filepath.Join(in.ClusterDir(c.ID()), "cluster.json")
		stack.Freeze(t, provider)
		record, err := os.ReadFile(path)
		stack.Must(t, err)
		require.Regexp(t, pattern, string(record))
		stack.Must(t, os.WriteFile(path, regexp.MustCompile(pattern).ReplaceAll(record, []byte(replacement)), 0o600))
		stack.Kill(t, provider)
	}
	t.Run("no restore happens twice, or late", func(t *testing.T) {
		w.Kubectl("slipway", "restore", "dev", "meanwhile").Run(t)
		c.Kubectl("create", "namespace", "since").Run(t)
		restartWith(t, `"done": true`, `"done": false`) // as if it had been killed just after loading
		w.Patch(t, "dev", `{"idleTimeout":"1h"}`)
		w.AwaitReason(t, "dev", v1alpha1.ConditionRestored, v1alpha1.ReasonRestored)
		c.Kubectl("get", "namespace", "since").Run(t)

		// As if kcp had gone back to before the host's last restore.
		generation := w.Get(t, "dev").Generation
		restartWith(t, `"requestedAt": ".*",\s+"generation": \d+`, fmt.Sprintf(`"requestedAt": "later", "generation": %d`, generation+1))
		w.AwaitReason(t, "dev", v1alpha1.ConditionRestored, v1alpha1.ReasonRestoreSkipped)
		w.Patch(t, "dev", `{"idleTimeout":"2h"}`)
		w.Patch(t, "dev", `{"idleTimeout":"3h"}`)
		w.AwaitReason(t, "dev", v1alpha1.ConditionRestored, v1alpha1.ReasonRestoreSkipped)
		c.Kubectl("get", "namespace", "since").Run(t)
	})

	t.Run("a full disk", func(t *testing.T) {
		if os.Geteuid() != 0 {
			t.Skip("mounting a small disk needs root")
		}
		w.Kubectl("slipway", "sleep", "dev").Run(t)
		asleep(t, w, in, c)
		leaveData, leaveSnapshots := smallDisk(t, filepath.Join(in.ClusterDir(c.ID()), "data")), smallDisk(t, filepath.Join(in.Dir, "snapshots"))
		leaveSnapshots(0)
		w.Kubectl("slipway", "snapshot", "dev", "squeezed").Fails(t, "is full")
		awaitSnapshot(t, w, "squeezed", v1alpha1.ReasonDiskFull)
		leaveSnapshots(200)
		awaitSnapshot(t, w, "squeezed", v1alpha1.ReasonStored)

		leaveData(20)
		w.Kubectl("slipway", "restore", "dev", "good").Fails(t, "is full", "as it was")
		isNew(t)
		leaveData(200)
		w.Kubectl("slipway", "restore", "dev", "good").Run(t)
		names, _ := configMaps(t, c.Login)
		require.Len(t, names, 41)
		w.Kubectl("delete", "snapshot", "squeezed").Run(t)
		w.Kubectl("delete", "snapshots", "-l", v1alpha1.CauseLabel+"="+v1alpha1.CauseRestore).Run(t)
		stack.Eventually(t, "its data to go", func() error { return stack.Holds(len(bucket.Names(t)) == 2, "there are %v", bucket.Names(t)) })
	})

	w.Kubectl("delete", "snapshots", "--all").Run(t)
	stack.Eventually(t, "the bucket to empty", func() error { return stack.Holds(len(bucket.Names(t)) == 0, "it has %v", bucket.Names(t)) })
}

func TestAMinorUpgradeWaitsForASnapshotThatLeadsBack(t *testing.T) {
	t.Parallel()
	// The same source, stamped as the next minor version.
	minor, err := strconv.Atoi(strings.Split(stable, ".")[1])
	stack.Must(t, err)
	next, store := strings.Replace(stable, fmt.Sprint(".", minor, "."), fmt.Sprint(".", minor+1, "."), 1), filepath.Join(t.TempDir(), "store")
	k3s, err := stack.Component("k3s")
	stack.Must(t, err)
	binary, err := os.ReadFile(k3s)
	stack.Must(t, err)
	stamped := filepath.Join(t.TempDir(), "k3s")
	stack.Must(t, errors.Join(os.WriteFile(stamped, bytes.ReplaceAll(binary, []byte(stable), []byte(next)), 0o755), os.Mkdir(store, 0o700)))
	in := stack.Start(t, "--snapshot-store", store, "--catalog", stack.File(t, "catalog.yaml", fmt.Sprintf(
		"versions: [{version: %[1]s, binary: %[2]q}, {version: %[3]s, binary: %[4]q}]\nchannels: [{name: stable, version: %[1]s}]", stable, k3s, next, stamped)))
	w := in.Demo()
	c := w.Create(t, "dev", "--secrets=false")
	c.Kubectl("create", "configmap", "before").Run(t)

	stack.Must(t, os.Remove(store))
	w.Patch(t, "dev", `{"version":"`+next+`"}`)
	stack.Contains(t, w.AwaitReason(t, "dev", v1alpha1.ConditionUpToDate, v1alpha1.ReasonSnapshotFailed), "waits for a snapshot", "does not answer")
	require.Equal(t, stable, w.Get(t, "dev").Status.Version)
	stack.Must(t, os.Mkdir(store, 0o700))
	w.AwaitReason(t, "dev", v1alpha1.ConditionUpToDate, v1alpha1.ReasonCurrent)
	stack.Contains(t, c.Kubectl("get", "--raw", "/version").Run(t), next)
	c.Kubectl("create", "configmap", "after").Run(t)
	taken := w.Snapshots(t)
	require.Len(t, taken, 1)
	require.Equal(t, []string{stable, v1alpha1.CauseUpgrade}, []string{taken[0].Status.Version, taken[0].Labels[v1alpha1.CauseLabel]})

	w.Kubectl("slipway", "snapshot", "dev", "newer").Run(t)
	w.Kubectl("slipway", "restore", "dev", taken[0].Name, "--version", stable).Run(t)
	stack.Contains(t, c.Kubectl("get", "--raw", "/version").Run(t), stable)
	names, _ := configMaps(t, c.Login)
	require.Equal(t, []string{"before", "kube-root-ca.crt"}, sets.List(names))
	w.Kubectl("slipway", "restore", "dev", "newer").Fails(t, "the Snapshot is of "+next)
	require.Equal(t, next, w.Create(t, "twin", "--from-snapshot=newer", "--secrets=false").Status.Version)
}
