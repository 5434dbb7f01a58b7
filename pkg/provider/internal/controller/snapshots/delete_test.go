package snapshots

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
)

func TestADeletedSnapshotDoesNotWaitForTheStore(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		e.createCluster()
		e.createSnapshot("one")
		putBack := hide(t, e.settings.Store)
		remove(t, e.snapshots, "one")
		require.Nil(t, e.snapshot("one"))
		require.True(t, e.onlyRecord().MarkedForDeletion)

		e.restart(putBack)
		e.requireNothingKept()
	})
}

func TestASnapshotOutlivesItsCluster(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		e.createCluster()
		e.createSnapshot("one")
		remove(t, e.clusters, "dev")
		e.requireReady("one", v1alpha1.ReasonStored, "")

		remove(t, e.snapshots, "one")
		e.requireNothingKept()
	})
}

func TestASnapshotThatGoesWithItsBindingIsKeptForTheRetention(t *testing.T) {
	unbind := func(e *env) {
		e.createCluster()
		e.createSnapshot("one")
		e.beginUnbinding()
		remove(e.t, e.snapshots, "one")
		require.Nil(e.t, e.snapshot("one"))
	}
	t.Run("with retention", func(t *testing.T) {
		run(t, func(t *testing.T, e *env) {
			unbind(e)
			kcptest.Advance(retention - 5*time.Second)
			require.True(t, e.onlyRecord().Recoverable())
			require.FileExists(t, e.storedFile(e.onlyRecord()))
			kcptest.Advance(10 * time.Second)
			e.requireNothingKept()
		})
	})
	t.Run("without", func(t *testing.T) {
		run(t, func(_ *testing.T, e *env) {
			unbind(e)
			e.requireNothingKept()
		}, withoutRetention)
	})
}

// forceDelete removes a Snapshot without its finalizer having run. The host has to be stopped.
func (e *env) forceDelete(name string) {
	kcptest.Edit(e.t, e.snapshots, name, func(s *v1alpha1.Snapshot) { s.Finalizers = nil })
	remove(e.t, e.snapshots, name)
}

func TestASnapshotThatGoesWithoutItsFinalizerIsKeptAsAnOrphan(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		e.createCluster()
		e.createSnapshot("one")
		e.restart(func() {
			e.forceDelete("one")
			e.kcp.Intercept(func(r kcptest.Request) error {
				if r.Resource == "snapshots" && r.Verb == "get" {
					return errors.New("kcp is down")
				}
				return nil
			})
		})
		require.False(t, e.onlyRecord().Orphaned, "the cache alone proves nothing")

		e.kcp.Intercept(nil)
		kcptest.Advance(retention + retryTime)
		require.True(t, e.onlyRecord().Orphaned)
		require.FileExists(t, e.storedFile(e.onlyRecord()), "an orphan does not expire")
	})
}
