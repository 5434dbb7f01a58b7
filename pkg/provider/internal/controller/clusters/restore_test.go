package clusters

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
)

// withSnapshot starts a host with the cluster dev. That holds "after", and its Snapshot golden holds "before".
func withSnapshot(e *env, spec v1alpha1.ClusterSpec) *testHost {
	h := e.startHost(options{})
	e.create("dev", spec)
	h.write("dev", "before")
	e.snapshot("dev", "golden")
	h.write("dev", "after")
	return h
}

func (e *env) restore(snapshot, requestedAt string) {
	e.edit("dev", func(c *v1alpha1.Cluster) {
		c.Spec.Restore = v1alpha1.Restore{Snapshot: snapshot, RequestedAt: requestedAt}
	})
}

func TestARestoreCanBeUndone(t *testing.T) {
	run(t, func(e *env) {
		h := withSnapshot(e, v1alpha1.ClusterSpec{})
		e.restore("golden", "")
		undo := h.record("dev").Restore.UndoSnapshot
		e.expect("dev", v1alpha1.ConditionRestored, v1alpha1.ReasonRestored, "is in the Snapshot "+undo)
		e.expectReady("dev", v1alpha1.ReasonServing)
		require.Equal(e, "before", h.read("dev"))
		e.restore(undo, "")
		require.Equal(e, "after", h.read("dev"))
	})
}

func TestARestoreIsServedOnce(t *testing.T) {
	for name, test := range map[string]struct {
		then         func(*env, *testHost)
		reason, data string
	}{
		"the provider restarts": {func(_ *env, h *testHost) { h.restart() }, v1alpha1.ReasonRestored, "since"},
		"the request is removed and applied again": {
			func(e *env, _ *testHost) {
				e.restore("", "")
				e.restore("golden", "")
			}, v1alpha1.ReasonRestoreSkipped, "since",
		},
		"the request has a new requestedAt": {
			func(e *env, _ *testHost) { e.restore("golden", "again") }, v1alpha1.ReasonRestored, "before",
		},
		"kcp has gone back to another request": {
			func(e *env, h *testHost) {
				h.stop()
				record := h.record("dev")
				record.Restore.Generation += 2
				require.NoError(e, h.folder("dev").Save(record))
				e.restore("golden", "earlier")
				h.start()
				for _, restartedAt := range []string{"1", "2", "3"} { // its generation overtakes the recorded one
					e.edit("dev", func(c *v1alpha1.Cluster) { c.Spec.RestartedAt = restartedAt })
				}
			},
			v1alpha1.ReasonRestoreSkipped, "since",
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(e *env) {
				h := withSnapshot(e, v1alpha1.ClusterSpec{})
				e.restore("golden", "")
				h.write("dev", "since")
				test.then(e, h)
				e.expect("dev", v1alpha1.ConditionRestored, test.reason)
				require.Equal(e, test.data, h.read("dev"))
			})
		})
	}
}

func TestARestoreWaitsOnlyAMinuteForItsSnapshot(t *testing.T) {
	for name, test := range map[string]struct {
		delay        time.Duration
		reason, data string
	}{
		"in time":  {30 * time.Second, v1alpha1.ReasonRestored, "other"},
		"too late": {2 * time.Minute, v1alpha1.ReasonRestoreFailed, "own"},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(e *env) {
				h := e.startHost(options{})
				e.create("dev", v1alpha1.ClusterSpec{})
				e.create("other", v1alpha1.ClusterSpec{})
				h.write("dev", "own")
				h.write("other", "other")
				e.restore("later", "")
				e.expect("dev", v1alpha1.ConditionRestored, v1alpha1.ReasonSnapshotNotFound, "data is as it was")
				e.expectReady("dev", v1alpha1.ReasonServing)

				kcptest.Advance(test.delay)
				e.snapshot("other", "later")
				e.edit("dev", func(c *v1alpha1.Cluster) { c.Spec.RestartedAt = "now" })
				e.expect("dev", v1alpha1.ConditionRestored, test.reason)
				require.Equal(e, test.data, h.read("dev"))
			})
		})
	}
}

func TestADamagedSnapshotLeavesTheDataAsItWas(t *testing.T) {
	run(t, func(e *env) {
		h := withSnapshot(e, v1alpha1.ClusterSpec{})
		files, _ := filepath.Glob(filepath.Join(h.dir.Snapshots().Dir(), "*.snapshot"))
		good, err := os.ReadFile(files[0])
		require.NoError(e, err)
		require.NoError(e, os.Truncate(files[0], 100))
		e.restore("golden", "")
		e.expect("dev", v1alpha1.ConditionRestored, v1alpha1.ReasonSnapshotDamaged, "data is as it was")
		require.Equal(e, "after", h.read("dev"))

		require.NoError(e, os.WriteFile(files[0], good, 0o600))
		kcptest.Advance(time.Minute)
		require.Equal(e, "before", h.read("dev"))
	})
}

func TestARestoreReplacesALostDatastore(t *testing.T) {
	run(t, func(e *env) {
		h := withSnapshot(e, v1alpha1.ClusterSpec{})
		require.NoError(e, os.Remove(h.folder("dev").DatastoreFile()))
		e.snapshot("dev", "of-nothing")
		snapshotConditions := func() []metav1.Condition {
			return kcptest.Get(e, kube.Snapshots.On(e.workspace), "of-nothing").Status.Conditions
		}
		e.requireCondition(
			snapshotConditions(),
			v1alpha1.ConditionReady,
			v1alpha1.ReasonDataMissing,
			"missing or damaged",
		)

		e.restore("golden", "")
		kcptest.Advance(time.Minute)
		require.Equal(e, "before", h.read("dev"))
		e.requireCondition(snapshotConditions(), v1alpha1.ConditionReady, v1alpha1.ReasonNotTaken)
	})
}

func TestARestoreIsNotDoneUntilItsVersionHasBeenSaved(t *testing.T) {
	run(t, func(e *env) {
		h := withSnapshot(e, v1alpha1.ClusterSpec{})
		e.edit("dev", func(c *v1alpha1.Cluster) { c.Spec.Version = nextMinor })
		require.Equal(e, nextMinor, e.get("dev").Status.Version)

		// A folder in the file's place fails the write, even for root.
		served := h.folder("dev").File("served.json")
		e.kcp.Intercept(func(r kcptest.Request) error {
			if r.Verb == "list" && r.Resource == "snapshots" { // the restore's last request before it loads
				return errors.Join(os.RemoveAll(served), os.MkdirAll(filepath.Join(served, "in the way"), 0o700))
			}
			return nil
		})
		h.stop()
		h.options.noRetention = true // an undo snapshot would read the file
		e.edit("dev", func(c *v1alpha1.Cluster) { c.Spec.Version, c.Spec.Restore.Snapshot = stable, "golden" })
		h.start()
		e.expectReady("dev", v1alpha1.ReasonHostError)
		require.True(e, h.record("dev").Restore.Pending())
		require.Equal(
			e,
			v1alpha1.PowerOff,
			h.record("dev").Power,
			"a keeper could start the newer k3s on the older data",
		)

		e.kcp.Intercept(nil)
		require.NoError(e, os.RemoveAll(served))
		h.restart()
		e.expect("dev", v1alpha1.ConditionRestored, v1alpha1.ReasonRestored)
		e.expectReady("dev", v1alpha1.ReasonServing)
		require.Equal(e, stable, e.get("dev").Status.Version)
		require.Equal(e, "before", h.read("dev"))
	})
}

func TestWhichVersionACloneRuns(t *testing.T) {
	for name, test := range map[string]struct {
		source       string
		spec         v1alpha1.ClusterSpec
		reason, runs string
	}{
		"its channel's":                 {source: oldPatch, reason: v1alpha1.ReasonServing, runs: stable},
		"the Snapshot's, if it's newer": {source: nextMinor, reason: v1alpha1.ReasonServing, runs: nextMinor},
		"none that skips a minor": {
			source: stable, spec: v1alpha1.ClusterSpec{Version: farMinor}, reason: v1alpha1.ReasonVersionRefused,
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(e *env) {
				withSnapshot(e, v1alpha1.ClusterSpec{Version: test.source})
				test.spec.From.Snapshot = "golden"
				e.create("clone", test.spec)
				e.expectReady("clone", test.reason)
				require.Equal(e, test.runs, e.get("clone").Status.Version)
			})
		})
	}
}

func TestACloneHasTheDataAndNoMoreRightsThanItsSource(t *testing.T) {
	run(t, func(e *env) {
		h := withSnapshot(e, v1alpha1.ClusterSpec{
			Secrets: v1alpha1.Secrets{Enabled: new(false)}, AdminAccess: []string{"10.1.0.0/16"},
			APIServer: v1alpha1.APIServer{EnableAdmissionPlugins: []string{"AlwaysPullImages"}},
		})
		e.create("clone", v1alpha1.ClusterSpec{From: v1alpha1.Source{Snapshot: "golden"}})
		e.expect("clone", v1alpha1.ConditionRestored, v1alpha1.ReasonRestored)
		require.Equal(e, "before", h.read("clone"))
		source, clone := h.record("dev"), h.record("clone")
		require.NotEqual(e, source.ID, clone.ID)
		require.False(e, clone.Secrets.Enabled)
		require.Equal(e, []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16")}, clone.AdminAccess)
		require.Equal(e, []string{"AlwaysPullImages"}, clone.APIServer.EnableAdmissionPlugins)
		require.Equal(e, source.Access, clone.Access, "a clone of the clone would be wider")

		e.create("misfit", v1alpha1.ClusterSpec{
			From: v1alpha1.Source{Snapshot: "golden"}, Networking: v1alpha1.Networking{ServiceCIDR: "10.99.0.0/16"},
		})
		e.expectReady("misfit", v1alpha1.ReasonNetworkingMismatch, "serviceCIDR: 10.43.0.0/16")
	})
}
