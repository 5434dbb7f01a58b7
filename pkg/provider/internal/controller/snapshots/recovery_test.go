package snapshots

import (
	"io"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/archive/snapshot"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/protocol/recovery"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
)

func (e *env) recover(request recovery.Request) (string, error) {
	defer settle()
	return e.controller.Recovery.Recover(e.t.Context(), request)
}

func TestARecoveredOrphanGetsItsSnapshotBack(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		e.createCluster()
		e.createSnapshot("one")
		taken := e.onlyRecord()
		_, err := e.recover(recovery.Request{ID: taken.ID, Discard: true})
		require.ErrorContains(t, err, "is not kept", "it still has its object")

		e.restart(func() { e.forceDelete("one") })
		done, err := e.recover(recovery.Request{ID: taken.ID})
		require.NoError(t, err)
		require.Equal(t, "it is the Snapshot one in root:team", done)
		e.requireReady("one", v1alpha1.ReasonStored, "")
		require.Equal(t, taken.SHA256, e.onlyRecord().SHA256)
		require.False(t, e.onlyRecord().Recoverable())
	})
}

func TestADeletedClusterIsRecoveredAsAClone(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		e.deleteCluster()
		id := e.onlyRecord().ID
		_, err := e.recover(recovery.Request{ID: id, Into: "root:other"})
		require.ErrorContains(t, err, "no workspace root:other is bound")

		other := e.kcp.Bind("other")
		kcptest.Create(t, kube.Clusters.On(other), &v1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: "dev"}})
		settle()
		_, err = e.recover(recovery.Request{ID: id, Into: "root:other"})
		require.ErrorContains(t, err, "give another --name")
		require.True(t, e.onlyRecord().IsDeletedCluster(), "a refusal changes nothing")

		_, err = e.recover(recovery.Request{ID: id, Into: "root:other", Name: "back"})
		require.NoError(t, err)
		clone := kcptest.Get(t, kube.Clusters.On(other), "back")
		require.Nil(t, clone.Spec.TTL)
		require.Empty(t, names(t, e.deleted))

		kcptest.Advance(retention)
		source, err := e.controller.Sources.Find(kcptest.Get(t, kube.Snapshots.On(other), clone.Spec.From.Snapshot))
		require.NoError(t, err, "it no longer expires")
		require.Equal(t, id, source.ID)
	})
}

func TestTheOperatorCanDiscardWhatIsKept(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		e.deleteCluster()
		_, err := e.recover(recovery.Request{ID: e.onlyRecord().ID, Discard: true})
		require.NoError(t, err)
		e.requireNothingKept()
		require.Empty(t, names(t, e.deleted))
	})
}

func TestAKeptVaultIsRecoveredOnlyIntoAWorkspaceThatHasAVault(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		copies := 0
		export := func(w io.Writer, key *agestream.Key) (state.Contents, error) {
			copies++
			noEntries := func(func(datastore.Entry) error) error { return nil }
			return state.Contents{}, snapshot.Write(w, key, snapshot.Header{}, noEntries)
		}
		unbound := &state.Workspace{LogicalCluster: "team", Binding: state.Binding{UID: "earlier"}}
		for range 2 {
			require.NoError(t, e.controller.Retention.KeepVault(t.Context(), unbound, export))
		}
		require.Equal(t, 1, copies, "a second try would copy an engine that is half destroyed")

		_, err := e.recover(recovery.Request{ID: e.onlyRecord().ID})
		require.ErrorContains(t, err, "no vault yet")
		require.Empty(t, names(t, e.deleted))
		kcptest.Advance(retention)
		e.requireNothingKept()
	})
}
