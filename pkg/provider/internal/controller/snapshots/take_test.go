package snapshots

import (
	"crypto/sha256"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots/snapshotdata"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

func TestASnapshotIsTakenAndStored(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		cluster := e.createCluster()
		e.createSnapshot("one")
		e.requireReady("one", v1alpha1.ReasonStored, "in the store")

		object, record := e.snapshot("one"), e.onlyRecord()
		require.Equal(t, []string{v1alpha1.SnapshotFinalizer}, object.Finalizers)
		require.EqualValues(t, e.dev().UID, object.Annotations[v1alpha1.ClusterUIDAnnotation])
		require.EqualValues(t, cluster.ID, object.Status.ClusterID)
		require.Equal(t, version, object.Status.Version)
		content, err := os.ReadFile(e.storedFile(record))
		require.NoError(t, err)
		require.Equal(t, fmt.Sprintf("%x", sha256.Sum256(content)), object.Status.SHA256)
		require.EqualValues(t, len(content), object.Status.SizeBytes)
		require.NoFileExists(t, e.localFile(record))

		e.restart()
		require.Equal(t, object, e.snapshot("one"), "a restart changes nothing")
		require.Equal(t, record, e.onlyRecord())
	})
}

func TestWithNoStoreASnapshotStaysInTheStateFolder(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		e.createCluster()
		e.createSnapshot("one")
		e.requireReady("one", v1alpha1.ReasonStored, "")
		require.FileExists(t, e.localFile(e.onlyRecord()))
	}, func(e *env) { e.settings.Store = "" })
}

func TestASnapshotWaitsUntilItsClusterHasServed(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		object := e.createClusterObject("dev", v1alpha1.ClusterSpec{})
		e.createSnapshot("one")
		e.requireReady("one", v1alpha1.ReasonWaitingForCluster, "no data to copy yet")
		_, err := e.controller.Sources.Find(e.snapshot("one"))
		require.Equal(t, v1alpha1.ReasonSnapshotNotReady, reconcile.StateOf(err).Reason)
		require.ErrorContains(t, err, "no data to copy yet")

		e.provision(object)
		e.requireReady("one", v1alpha1.ReasonStored, "")
		record, err := e.controller.Sources.Find(e.snapshot("one"))
		require.NoError(t, err)
		require.Equal(t, e.onlyRecord().ID, record.ID)
	})
}

func TestASnapshotIsNeverTakenOfALaterCluster(t *testing.T) {
	for name, arrange := range map[string]func(*env){
		"there was no Cluster": func(e *env) {
			e.createSnapshot("one")
			e.createCluster()
		},
		"both were created while the provider was down": func(e *env) {
			e.restart(func() {
				e.createSnapshot("one")
				e.createCluster()
			})
		},
		"its Cluster was replaced before it had served": func(e *env) {
			e.createClusterObject("dev", v1alpha1.ClusterSpec{})
			e.createSnapshot("one")
			e.restart(func() {
				remove(e.t, e.clusters, "dev")
				e.createCluster()
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, e *env) {
				arrange(e)
				e.restart()
				e.requireReady("one", v1alpha1.ReasonNotTaken, "did not exist when this Snapshot was created")
				e.requireNothingKept()
				_, err := e.controller.Sources.Find(e.snapshot("one"))
				require.Equal(t, v1alpha1.ReasonRestoreFailed, reconcile.StateOf(err).Reason)
			})
		})
	}
}

func TestASnapshotOverMaxSnapshotsIsTakenWhenAnotherIsDeleted(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		e.limitSnapshots(1)
		e.createCluster()
		e.createSnapshot("one")
		e.createSnapshot("two")
		e.requireReady("one", v1alpha1.ReasonStored, "")
		e.requireReady("two", v1alpha1.ReasonPolicyLimit, "maxSnapshots")
		e.requireReady("two", v1alpha1.ReasonPolicyLimit, "it is taken when there is room")

		remove(t, e.snapshots, "one")
		settle()
		e.requireReady("two", v1alpha1.ReasonStored, "")
	})
}

func TestACopyWaitsOnTheHostWhileTheStoreIsDown(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		e.createCluster()
		putBack := hide(t, e.settings.Store)
		e.createSnapshot("one")
		e.requireReady("one", v1alpha1.ReasonStoreUnavailable, "waits on the host")
		taken := e.onlyRecord()
		require.FileExists(t, e.localFile(taken))

		e.restart()
		putBack()
		kcptest.Advance(retryTime)
		e.requireReady("one", v1alpha1.ReasonStored, "")
		require.Equal(t, taken.SHA256, e.onlyRecord().SHA256, "it is the copy from before the outage")
		require.FileExists(t, e.storedFile(taken))
		require.NoFileExists(t, e.localFile(taken))
	})
}

func TestFetchReportsDataThatCannotBeRead(t *testing.T) {
	otherKey, err := agestream.NewKey()
	require.NoError(t, err)
	data := func(e *env) string { return e.storedFile(e.onlyRecord()) }
	key := func(e *env) string { return e.settings.KeyFile }
	store := func(e *env) string { return e.settings.Store }
	for name, test := range map[string]struct {
		path func(*env) string
		// replacement is nil for a file that is missing.
		replacement []byte
		// reason is the explanation of the error, and ready the Snapshot's reason afterwards.
		reason, ready string
	}{
		"damaged data":  {data, []byte("age"), v1alpha1.ReasonSnapshotDamaged, v1alpha1.ReasonSnapshotDamaged},
		"missing data":  {data, nil, v1alpha1.ReasonSnapshotDamaged, v1alpha1.ReasonSnapshotDamaged},
		"another key":   {key, otherKey, v1alpha1.ReasonWrongKey, v1alpha1.ReasonStored},
		"missing key":   {key, nil, v1alpha1.ReasonWrongKey, v1alpha1.ReasonStored},
		"missing store": {store, nil, v1alpha1.ReasonStoreUnavailable, v1alpha1.ReasonStored},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, e *env) {
				e.createCluster()
				e.createSnapshot("one")
				path := test.path(e)
				putBack := hide(t, path)
				if test.replacement != nil {
					require.NoError(t, os.WriteFile(path, test.replacement, 0o600))
				}
				_, err := e.controller.Data.Fetch(t.Context(), e.onlyRecord())
				require.Equal(t, test.reason, snapshotdata.Explain(err).Reason)
				require.NotContains(t, snapshotdata.Explain(err).Message, "/", "it names a path of the host")
				settle()
				e.requireReady("one", test.ready, "")

				putBack()
				verified, err := e.controller.Data.Fetch(t.Context(), e.onlyRecord())
				require.NoError(t, err)
				verified.Close()
				settle()
				e.requireReady("one", v1alpha1.ReasonStored, "")
			})
		})
	}
}

func TestASnapshotWhoseRecordIsLostIsFoundAgainAndNeverRetaken(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		e.createCluster()
		e.createSnapshot("one")
		taken := e.onlyRecord()
		putBack := hide(t, e.storedFile(taken))
		e.restart(func() { require.NoError(t, os.Remove(e.Dir.Snapshots().RecordFile(taken.ID))) })
		e.requireReady("one", v1alpha1.ReasonDataMissing, "the host has no data")
		require.Empty(t, e.records())

		putBack()
		kcptest.Advance(retryTime)
		e.requireReady("one", v1alpha1.ReasonStored, "")
		require.Equal(t, taken, e.onlyRecord())
	})
}

func TestALostInstallationKeyIsNotReplaced(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		e.createCluster()
		e.createSnapshot("one")
		putBack := hide(t, e.settings.KeyFile)
		e.restart()
		require.NoFileExists(t, e.settings.KeyFile)
		e.createSnapshot("two")
		e.requireReady("two", v1alpha1.ReasonWrongKey, "cannot read its installation key")

		putBack()
		kcptest.Advance(retryTime)
		e.requireReady("two", v1alpha1.ReasonStored, "")
	})
}
