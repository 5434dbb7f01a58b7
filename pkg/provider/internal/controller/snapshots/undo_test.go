package snapshots

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
)

// commitUndo does what a restore of a cluster does, and returns the name of the undo Snapshot.
func (e *env) commitUndo(cluster *state.Cluster) string {
	id, err := e.controller.Undo.Take(e.t.Context(), cluster)
	require.NoError(e.t, err)
	name, err := e.controller.Undo.Commit(e.t.Context(), id)
	require.NoError(e.t, err)
	settle()
	return name
}

func TestAnUndoSnapshotExpiresUnlessItIsStillWanted(t *testing.T) {
	removeLabel := func(e *env, name string) {
		kcptest.Edit(e.t, e.snapshots, name, func(s *v1alpha1.Snapshot) { s.Labels = nil })
	}
	for name, test := range map[string]struct {
		act  func(e *env, name string)
		kept bool
	}{
		"left alone":        {func(*env, string) {}, false},
		"without its label": {removeLabel, true},
		"without its label, but over maxSnapshots": {func(e *env, name string) {
			e.limitSnapshots(0)
			removeLabel(e, name)
		}, false},
		"named by a clone that waits": {func(e *env, name string) {
			e.createClusterObject("clone", v1alpha1.ClusterSpec{From: v1alpha1.Source{Snapshot: name}})
		}, true},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, e *env) {
				name := e.commitUndo(e.createCluster())
				require.Contains(t, name, "dev-before-restore-")
				expiry := e.snapshot(name).Status.ExpiresAt.Time
				require.WithinDuration(t, time.Now().Add(retention), expiry, 2*time.Second)
				test.act(e, name)
				kcptest.Advance(retention - 5*time.Second)
				e.requireReady(name, v1alpha1.ReasonStored, "")

				kcptest.Advance(10 * time.Second)
				require.Equal(t, test.kept, e.snapshot(name) != nil)
				require.Equal(t, test.kept, len(e.records()) == 1)
			})
		})
	}
}

func TestAPolicyCountsAnUndoSnapshotOnlyWithoutItsLabel(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		e.limitSnapshots(1)
		undo := e.commitUndo(e.createCluster())
		e.createSnapshot("one")
		e.requireReady("one", v1alpha1.ReasonStored, "")
		remove(t, e.snapshots, "one")

		kcptest.Edit(t, e.snapshots, undo, func(s *v1alpha1.Snapshot) { s.Labels = nil })
		settle()
		require.Nil(t, e.snapshot(undo).Status.ExpiresAt)
		e.createSnapshot("two")
		e.requireReady("two", v1alpha1.ReasonPolicyLimit, "maxSnapshots")
	})
}

func TestAnUndoSnapshotGetsItsObjectOnceKCPAcceptsIt(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		cluster := e.createCluster()
		e.kcp.Intercept(func(r kcptest.Request) error {
			if r.Resource == "snapshots" && r.Verb == "create" {
				return errors.New("kcp is down")
			}
			return nil
		})
		name := e.commitUndo(cluster)
		require.Nil(t, e.snapshot(name))
		taken := e.onlyRecord()

		e.kcp.Intercept(nil)
		kcptest.Advance(retryTime)
		e.requireReady(name, v1alpha1.ReasonStored, "")
		require.Equal(t, taken.ID, e.onlyRecord().ID)
	})
}

func TestTheUndoSnapshotOfARestoreThatFailsIsDiscarded(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		id, err := e.controller.Undo.Take(t.Context(), e.createCluster())
		require.NoError(t, err)
		settle()
		require.Equal(t, id, e.onlyRecord().ID)
		require.Empty(t, names(t, e.snapshots))

		require.NoError(t, e.controller.Undo.Discard(t.Context(), id))
		settle()
		e.requireNothingKept()
	})
}

func TestARestoreMayHaveNoUndoSnapshot(t *testing.T) {
	t.Run("without retention", func(t *testing.T) {
		run(t, func(t *testing.T, e *env) {
			require.Empty(t, e.commitUndo(e.createCluster()))
			e.requireNothingKept()
		}, withoutRetention)
	})
	t.Run("without data", func(t *testing.T) {
		run(t, func(t *testing.T, e *env) {
			cluster := e.createCluster()
			hide(t, e.Dir.Cluster(cluster.ID).DatastoreFile())
			require.Empty(t, e.commitUndo(cluster))
			e.requireNothingKept()
		})
	})
}
