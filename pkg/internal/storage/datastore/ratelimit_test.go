package datastore

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"slipway.dev/slipway/pkg/internal/bubble"
)

func TestHistoryIsBoundedByTheRateOfWrites(t *testing.T) {
	const quota = 300_000_000
	for name, tc := range map[string]struct {
		bytes   int
		creates bool
		// want is how many writes, of up to 5,000, fit into the watch cache's window.
		want int
	}{
		"small updates": {2000, false, 5000},
		"large updates": {1_000_000, false, 400},
		"large creates": {1_000_000, true, 700},
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				p, value, writes := newRateLimits(quota), make([]byte, tc.bytes), 0
				for start := time.Now(); time.Since(start) < historyWindow && writes < 5000; writes++ {
					require.NoError(t, p.waitToWrite(t.Context(), "/k", value, tc.creates))
				}
				require.InDelta(t, tc.want, writes, 5)
			})
		})
	}
}

func TestARequestThatWouldWaitTooLongIsRefused(t *testing.T) {
	ctx, store := t.Context(), openStore(t, emptyFile(t))
	large := make([]byte, maxPageBytes+1)
	store.put(t, "/k/large", large)
	revision := store.put(t, "/k/small", nil)
	store.Tracker.SetQuota(Quota{Bytes: minRateQuota})
	p := store.Tracker.rateLimits.Load()
	for range 100 { // These stand for the requests that are waiting already.
		p.creates.ReserveN(time.Now(), p.creates.Burst())
		p.updates.ReserveN(time.Now(), p.updates.Burst())
		p.wholeLists.ReserveN(time.Now(), p.wholeLists.Burst())
	}

	_, err := store.served().Create(ctx, "/k/new", large, 0)
	require.ErrorIs(t, err, ErrWritesTooFast)
	_, _, _, err = store.served().Update(ctx, "/k/small", large, revision, 0)
	require.ErrorIs(t, err, ErrWritesTooFast)
	_, err = store.lister.serve(ctx, &etcdserverpb.RangeRequest{Key: []byte("/k/"), RangeEnd: []byte("/k0")})
	require.ErrorIs(t, err, ErrListsTooFast)

	_, err = store.lister.serve(ctx, &etcdserverpb.RangeRequest{Key: []byte("/k/"), RangeEnd: []byte("/k0"), Limit: 9})
	require.NoError(t, err)
	_, _, _, err = store.served().Update(ctx, "/k/small", []byte("renewed"), revision, 0)
	require.NoError(t, err)
	require.NoError(t, store.Delete(ctx, "/k/large"))
}
