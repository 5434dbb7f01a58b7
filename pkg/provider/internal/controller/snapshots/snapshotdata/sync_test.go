package snapshotdata

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/bubble"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
)

func TestALostRecordThatWaitsForTheStoreHoldsUpNoOther(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		kcp, settings := kcptest.New(t), state.SnapshotSettings{Store: t.TempDir()}
		start := func(name string) *Store {
			host := kcp.NewHost(kcptest.HostOptions{Name: name, MultiHost: true})
			store, err := Open(host.Dir, settings, host.KCP, host.Registry)
			require.NoError(t, err)
			host.Start(store.SyncRecords)
			return store
		}
		a, b := start("a"), start("b")
		add := func(workspace string) state.ID {
			record := &state.Snapshot{ID: state.NewID(), Store: settings.Store, Stored: true}
			record.Owner.LogicalCluster = workspace
			require.NoError(t, a.Records.Add(record))
			kcptest.Advance(time.Second)
			return record.ID
		}
		lost := add("busy")
		defer kcptest.Advance(time.Minute)
		for range maxSyncRequests { // These stand for requests that the store does not answer.
			release, err := b.syncLimiter.Acquire(t.Context(), "busy")
			require.NoError(t, err)
			defer release()
		}
		shared := kube.ConfigMaps.In(kcp.Export(), v1alpha1.ProviderNamespace)
		require.NoError(t, shared.Delete(t.Context(), "snapshot."+string(lost), ""))

		require.NotNil(t, b.Records.Get(add("neighbour")))
		began := time.Now()
		b.SyncRecords()
		require.Equal(t, maxStartDelay, time.Since(began))
		require.NotNil(t, b.Records.Get(lost), "nothing is known of it yet")
	})
}
