package snapshots

import (
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots/snapshotdata"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// runOnTwoHosts is run with a second host. The env's host is the one that owns dev.
func runOnTwoHosts(t *testing.T, test func(t *testing.T, e *env, other *host)) {
	var other *host
	run(t, func(t *testing.T, e *env) { test(t, e, other) }, func(e *env) {
		e.host = e.startHost(kcptest.HostOptions{Name: "a", MultiHost: true})
		other = e.startHost(kcptest.HostOptions{Name: "b", MultiHost: true})
		kcptest.Advance(5 * time.Second)
		if other.Registry.OwnsCluster(devKey) {
			e.host, other = other, e.host
		}
		require.True(e.t, e.Registry.OwnsCluster(devKey))
	})
}

// failRecordWrites has kcp refuse every write of a shared record, and counts the tries.
func (e *env) failRecordWrites() *atomic.Int32 {
	var tries atomic.Int32
	e.kcp.Intercept(func(r kcptest.Request) error {
		isWrite := r.Verb == "create" || r.Verb == "update"
		// The limit ends a retry loop that has no backoff, under which the fake clock would stand still.
		if r.Resource == "configmaps" && isWrite && tries.Add(1) < 100 {
			return errors.New("kcp is down")
		}
		return nil
	})
	return &tries
}

func TestAnotherHostCanUseASnapshotOnceItIsStored(t *testing.T) {
	runOnTwoHosts(t, func(t *testing.T, e *env, other *host) {
		e.createCluster()
		putBack := hide(t, e.settings.Store)
		e.createSnapshot("one")
		require.Equal(t, e.records(), other.records())
		_, err := other.controller.Sources.Find(e.snapshot("one"))
		require.Equal(t, v1alpha1.ReasonSnapshotNotReady, reconcile.StateOf(err).Reason)
		_, err = other.controller.Data.Fetch(t.Context(), e.onlyRecord())
		require.Equal(t, v1alpha1.ReasonTaking, snapshotdata.Explain(err).Reason)

		putBack()
		kcptest.Advance(retryTime)
		record, err := other.controller.Sources.Find(e.snapshot("one"))
		require.NoError(t, err)
		verified, err := other.controller.Data.Fetch(t.Context(), record)
		require.NoError(t, err)
		verified.Close()

		remove(t, e.snapshots, "one")
		e.requireNothingKept()
		require.Empty(t, other.records())
	})
}

func TestAnotherHostTakesOverTheSnapshotsOfALostHost(t *testing.T) {
	runOnTwoHosts(t, func(t *testing.T, e *env, other *host) {
		e.createCluster()
		e.createSnapshot("stored")
		putBack := hide(t, e.settings.Store)
		e.createSnapshot("waiting")
		e.restart(putBack, func() {
			kcptest.Advance(time.Minute)
			e.requireReady("waiting", v1alpha1.ReasonTaking, "waiting for the host that has taken the snapshot")
			remove(t, e.snapshots, "stored")
			require.Nil(t, e.snapshot("stored"))
		})

		kcptest.Advance(retryTime)
		e.requireReady("waiting", v1alpha1.ReasonStored, "")
		require.Equal(t, "waiting", e.onlyRecord().Owner.Name, "the returning host does not bring the deleted one back")
		require.Equal(t, e.records(), other.records())
	})
}

func TestAConflictWithAnotherHostIsNoFailure(t *testing.T) {
	runOnTwoHosts(t, func(t *testing.T, e *env, _ *host) {
		e.createCluster()
		var conflicts atomic.Int32
		e.kcp.Intercept(func(r kcptest.Request) error {
			if r.Resource == "configmaps" && r.Verb == "update" && conflicts.Add(1) < 100 {
				return apierrors.NewConflict(corev1.Resource("configmaps"), "record", errors.New("modified"))
			}
			return nil
		})
		e.createSnapshot("one")
		require.Positive(t, conflicts.Load())
		e.requireReady("one", v1alpha1.ReasonTaking, "")

		e.kcp.Intercept(nil)
		kcptest.Advance(retryTime)
		e.requireReady("one", v1alpha1.ReasonStored, "")
	})
}

func TestARecordThatKCPHasLostIsSharedAgain(t *testing.T) {
	runOnTwoHosts(t, func(t *testing.T, e *env, other *host) {
		e.createCluster()
		e.createSnapshot("one")
		record := e.onlyRecord()
		shared := kube.ConfigMaps.In(e.kcp.Export(), v1alpha1.ProviderNamespace)
		remove(t, shared, "snapshot."+string(record.ID))
		kcptest.Advance(retryTime)
		require.Contains(t, names(t, shared), "snapshot."+string(record.ID))
		require.Equal(t, []*state.Snapshot{record}, other.records())
	})
}

func TestACopyIsKeptUntilKCPAcceptsItsRecord(t *testing.T) {
	runOnTwoHosts(t, func(t *testing.T, e *env, other *host) {
		e.createCluster()
		e.failRecordWrites()
		e.createSnapshot("one")
		taken := e.onlyRecord()
		require.Empty(t, other.records())

		e.kcp.Intercept(nil)
		kcptest.Advance(2 * retryTime)
		e.requireReady("one", v1alpha1.ReasonStored, "")
		require.Equal(t, taken.SHA256, e.onlyRecord().SHA256)
		require.Equal(t, e.records(), other.records())
	})
}

func TestASingleHostSharesItsSnapshotsWhenItBecomesOneOfSeveral(t *testing.T) {
	var store string
	run(t, func(t *testing.T, e *env) {
		e.createCluster()
		e.createSnapshot("one")
		e.stop()
		e.settings.Store = store
		e.host = e.startHost(kcptest.HostOptions{Dir: e.Dir, MultiHost: true})
		kcptest.Advance(retryTime)
		require.Equal(t, "a", e.onlyRecord().Host)
		require.FileExists(t, e.storedFile(e.onlyRecord()))
		require.NoFileExists(t, e.localFile(e.onlyRecord()))
	}, func(e *env) {
		store = e.settings.Store
		e.settings.Store = ""
	})
}

func TestAnObjectGetsTimeForItsRecordToArriveFromAnotherHost(t *testing.T) {
	runOnTwoHosts(t, func(t *testing.T, e *env, _ *host) {
		e.createCluster()
		kcptest.Create(t, e.deleted, &v1alpha1.DeletedCluster{ObjectMeta: metav1.ObjectMeta{Name: "dev-early"}})
		labels := map[string]string{v1alpha1.CauseLabel: v1alpha1.CauseRestore}
		kcptest.Create(t, e.snapshots, &v1alpha1.Snapshot{
			ObjectMeta: metav1.ObjectMeta{Name: "undo", Labels: labels},
			Spec:       v1alpha1.SnapshotSpec{ClusterName: "dev"},
		})
		kcptest.Advance(5 * time.Second)
		require.Len(t, names(t, e.deleted), 1)
		require.Empty(t, e.records())

		kcptest.Advance(time.Minute + retryTime)
		require.Empty(t, names(t, e.deleted))
		e.requireReady("undo", v1alpha1.ReasonStored, "")
	})
}

func TestAFailureToDiscardIsRetriedWithBackoff(t *testing.T) {
	runOnTwoHosts(t, func(t *testing.T, e *env, _ *host) {
		e.createCluster()
		e.createSnapshot("one")
		tries := e.failRecordWrites()
		remove(t, e.snapshots, "one")
		require.Less(t, tries.Load(), int32(10))
		require.NotNil(t, e.snapshot("one"), "the data would never be removed")

		e.kcp.Intercept(nil)
		kcptest.Advance(retryTime)
		e.requireNothingKept()
	})
}
