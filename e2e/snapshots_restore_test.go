//go:build e2e

package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/informers"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

func TestRestore(t *testing.T) {
	parallel(t, 45*time.Second)
	w := shared.Workspace(t, stack.Bound, "alice")
	c := w.CreateMinimal(t, "dev")

	t.Run("it goes back to a snapshot taken under load", func(t *testing.T) { testRestoreUnderLoad(t, w, c) })
	t.Run("it is served once, and can be undone", func(t *testing.T) { testUndoRestore(t, w, c) })
}

func testRestoreUnderLoad(t *testing.T, w stack.Workspace, c stack.Cluster) {
	c.Apply(t, secretYAML("db", "password", "then"), bootstrapTokenYAML("oldold"), objectYAML("Node", "gone"),
		objectYAML("ServiceAccount", "fired"), tokenSecretYAML("leaked", "default"), tokenSecretYAML("safe", "default"),
		"{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: mine}}")
	revoked := []stack.Login{
		newCredential(t, w, "leaver", "dev", "role: admin, ttl: 1h"),
		serviceAccountLogin(t, c, "fired"),
		tokenSecretLogin(t, c, "leaked"),
	}
	valid := []stack.Login{serviceAccountLogin(t, c, "default"), tokenSecretLogin(t, c, "safe")}
	waitForInformer := startConfigMapInformer(t, c)

	load, writers := stack.StartLoad(t, 4, 20*time.Millisecond, c.Login), startWriters(t, c.Login, "w")
	writers.waitForMore(t)
	acknowledged := writers.acknowledged()
	stack.Contains(t, w.Plugin("snapshot", "dev", "then").Run(t), "snapshot.slipway.dev/then created")
	writers.waitForMore(t)
	writers.stop()
	load.Stop()

	c.Kubectl("delete", "configmap/w-0-0", "secret/db", "secret/leaked", "serviceaccount/fired", "lease/mine").Run(t)
	c.Kubectl("delete", "-n", "kube-system", "secret/bootstrap-token-oldold", "node/gone").Run(t)
	c.Apply(t, objectYAML("ConfigMap", "later"), objectYAML("Node", "present"))
	w.Kubectl("delete", "credential", "leaver").Run(t)
	waitForInformer()
	_, revision := listConfigMaps(t, c.Login)

	w.Plugin("restore", "dev", "absent").Fails(t, `no Snapshot "absent"`)
	w.Plugin("restore", "dev", "snapshot/then").Run(t)

	t.Log("the data is back, and clients list again")
	restored, _ := listConfigMaps(t, c.Login)
	require.Empty(t, acknowledged.Difference(restored), "writes from before the snapshot are lost")
	require.False(t, restored.Has("later"))
	waitForSecretValue(t, c, "db", "password", "then")
	c.Kubectl("get", "lease", "mine").Run(t)
	requireRevisionExpired(t, c, revision)
	waitForInformer()

	t.Log("nodes and revoked credentials are not")
	c.Kubectl("get", "secret", "-n", "kube-system", "bootstrap-token-oldold").Fails(t, "NotFound")
	require.Equal(t, "node/present\n", c.Kubectl("get", "nodes", "-o", "name").Run(t))
	for _, login := range revoked {
		requireUnauthorized(t, login)
	}
	for _, login := range append(valid, serviceAccountLogin(t, c, "fired"), tokenSecretLogin(t, c, "leaked")) {
		requireAuthenticated(t, login)
	}
	requireControllersAct(t, c, "after")
}

// startConfigMapInformer runs a stock informer, and returns a function that waits until it agrees with a list.
func startConfigMapInformer(t *testing.T, c stack.Cluster) (waitForInformer func()) {
	t.Helper()
	factory := informers.NewSharedInformerFactory(c.Client(t), 0)
	lister := factory.Core().V1().ConfigMaps().Lister().ConfigMaps("default")
	factory.Start(t.Context().Done())
	t.Cleanup(factory.Shutdown)

	return func() {
		t.Helper()
		stack.Eventually(t, "the informer to converge", func() error {
			want, _ := listConfigMaps(t, c.Login)
			items, err := lister.List(labels.Everything())
			cached := sets.New[string]()
			for _, item := range items {
				cached.Insert(item.Name)
			}
			return cmp.Or(err, stack.Expect(cached.Equal(want), "it differs in %v", cached.SymmetricDifference(want)))
		})
	}
}

// testUndoRestore keeps the cluster switched off between its checks, which saves a boot for each restore.
func testUndoRestore(t *testing.T, w stack.Workspace, c stack.Cluster) {
	waitForRestored := func(reason string) string {
		t.Helper()
		return w.WaitForReason(t, "dev", v1alpha1.ConditionRestored, reason)
	}
	w.Plugin("snapshot", "dev", "mistake").Run(t)
	createConfigMap(t, c, "precious")
	w.Patch(t, "dev", `{"power":"Off","restore":null}`)
	waitForSleep(t, w, shared, c)

	const request = `{"restore":{"snapshot":"mistake","requestedAt":"once"}}`
	w.Patch(t, "dev", request)
	_, undo, found := strings.Cut(waitForRestored(v1alpha1.ReasonRestored), "what it had before is in the Snapshot ")
	require.True(t, found)
	waitForSnapshots(t, w, undo)
	assert.Equal(t, v1alpha1.CauseRestore, w.Snapshot(t, undo).Labels[v1alpha1.CauseLabel])
	assert.WithinDuration(t, time.Now().Add(7*24*time.Hour), w.Snapshot(t, undo).Status.ExpiresAt.Time, time.Hour)

	t.Log("a request that is removed and applied again is skipped")
	w.Patch(t, "dev", `{"idleTimeout":"1h"}`)
	waitForRestored(v1alpha1.ReasonRestored)
	w.Patch(t, "dev", `{"restore":null}`)
	w.WaitForReady(t, "dev", v1alpha1.ReasonPoweredOff)
	w.Patch(t, "dev", request)
	waitForRestored(v1alpha1.ReasonRestoreSkipped)

	t.Log("the undo waits for the Snapshots that were requested before it")
	earlier := requestSnapshots(t, w, "dev", "earlier")
	w.Patch(t, "dev", `{"restore":{"snapshot":"`+undo+`","requestedAt":"undo"}}`)
	_, redo, _ := strings.Cut(waitForRestored(v1alpha1.ReasonRestored), "what it had before is in the Snapshot ")
	waitForSnapshots(t, w, append(earlier, redo)...)
	taken := snapshotTimes(t, w)
	for _, name := range earlier {
		assert.True(t, taken[name].Before(taken[redo]), "%s was taken after the restore had begun", name)
	}

	t.Log("a manifest with no requestedAt that is applied again does not undo the undo")
	w.Patch(t, "dev", `{"restore":{"snapshot":"mistake"}}`)
	waitForRestored(v1alpha1.ReasonRestoreSkipped)
	w.Patch(t, "dev", `{"power":"Auto"}`)
	waitForConfigMap(t, c.Login, "precious")
}

// snapshotTimes returns when each of a workspace's Snapshots was taken. It reads the host's records, because a status
// has only whole seconds.
func snapshotTimes(t *testing.T, w stack.Workspace) map[string]time.Time {
	t.Helper()
	files, err := fs.Glob(os.DirFS(shared.Dir), "snapshots/*.json")
	require.NoError(t, err)
	times := map[string]time.Time{}
	for _, file := range files {
		var record struct {
			Data struct {
				Owner    struct{ Workspace, Name string }
				Contents struct{ Taken time.Time }
			}
		}
		content, err := os.ReadFile(filepath.Join(shared.Dir, file)) // other tests' records come and go
		if err == nil && json.Unmarshal(content, &record) == nil && record.Data.Owner.Workspace == w.Path {
			times[record.Data.Owner.Name] = record.Data.Contents.Taken
		}
	}
	require.Len(t, times, len(w.Snapshots(t)))
	return times
}

func TestTakingSnapshots(t *testing.T) {
	parallel(t, 80*time.Second)
	w := shared.Workspace(t, stack.Bound, "alice")
	c := w.CreateMinimal(t, "dev")

	t.Run("a schedule skips a cluster that has not changed", func(t *testing.T) {
		w.Patch(t, "dev", `{"snapshots":{"schedule":"@every 10s"}}`)
		w.WaitForReason(t, "dev", v1alpha1.ConditionSnapshotsScheduled, v1alpha1.ReasonScheduled)
		count := func() (taken int) {
			for _, snapshot := range w.Snapshots(t) {
				if snapshot.Labels[v1alpha1.CauseLabel] == v1alpha1.CauseSchedule && snapshot.Status.TakenAt != nil {
					taken++
				}
			}
			return taken
		}
		for n := 1; n <= 2; n++ {
			createConfigMap(t, c, fmt.Sprint("change-", n))
			stack.Eventually(t, "a scheduled snapshot", func() error {
				return stack.Expect(count() >= n, "there is none")
			})
		}

		// The cluster renews its leases all the time, and that is no change. One more snapshot may already be due.
		limit := count() + 1
		<-time.After(35 * time.Second)
		assert.LessOrEqual(t, count(), limit)
		w.Patch(t, "dev", `{"snapshots":null}`)
	})
	t.Run("a sleeping cluster is not woken, and its Snapshot outlives it", func(t *testing.T) {
		sleepCluster(t, w, shared, c)
		boots := bootCount(t, shared, c.ID())
		w.Plugin("snapshot", "dev", "asleep").Run(t)
		waitForNoProcess(t, shared, c.ID())
		assert.Equal(t, boots, bootCount(t, shared, c.ID()))

		w.Plugin("delete", "dev").Run(t)
		w.CreateMinimal(t, "heir", "--from-snapshot=asleep", "--power=Off")
		w.WaitForReason(t, "heir", v1alpha1.ConditionRestored, v1alpha1.ReasonRestored)
	})
}
