package datastore

import (
	"context"
	"fmt"
	"testing"

	"github.com/k3s-io/kine/pkg/server"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
)

func watchRange(t *testing.T, store *Store, key, end string, revision int64) server.WatchResult {
	request := &etcdserverpb.WatchCreateRequest{Key: []byte(key), RangeEnd: []byte(end)}
	return store.served().Watch(context.WithValue(t.Context(), watchRequestKey{}, request), revision)
}

func TestAWatchCatchesUpInBoundedBatches(t *testing.T) {
	onBothDrivers(t, func(t *testing.T, source Source) {
		const updates, bytes = 12, 200_000
		store := openStore(t, source)
		start := store.put(t, "/k/a", make([]byte, bytes))
		for n := range updates {
			store.put(t, fmt.Sprint("/other/", n), make([]byte, bytes))
			require.NoError(t, store.Update(t.Context(), "/k/a", make([]byte, bytes+1+n)))
		}
		require.NoError(t, store.Delete(t.Context(), "/k/a"))

		for _, from := range []string{"the feed", "the table"} {
			changes := watchRange(t, store, "/k/", "/k0", start+1)
			var events []*server.Event
			for len(events) <= updates {
				batch := <-changes.Eventc
				require.LessOrEqual(t, len(batch.Events), maxWatchPageBytes/(2*bytes)+1, from)
				events = append(events, batch.Events...)
			}
			previous := start
			for n, event := range events {
				require.Equal(t, "/k/a", event.KV.Key, from)
				require.Equal(t, n == updates, event.Delete, from)
				require.Equal(t, start, event.KV.CreateRevision, from)
				require.Equal(t, previous, event.PrevKV.ModRevision, from)
				require.Len(t, event.PrevKV.Value, bytes+n, from)
				previous = event.KV.ModRevision
			}
			store.Close()
			store = openStore(t, source)
		}
	})
}

func TestAWatchNeverSkipsWhatHasBeenCompacted(t *testing.T) {
	ctx, store := t.Context(), openStore(t, emptyFile(t))
	start := store.put(t, "/k", nil)
	// Neither watch reads an event before its first batch has been taken.
	stalled, elsewhere := watchRange(t, store, "/k", "", start+1), watchRange(t, store, "/other", "", start+1)
	for range 3 {
		require.NoError(t, store.Update(ctx, "/k", []byte("v")))
	}
	require.NoError(t, store.compactor.compact(ctx, start+3, 0))

	require.Empty(t, (<-stalled.Eventc).Events)
	require.Empty(t, (<-stalled.Eventc).Events)
	require.ErrorIs(t, <-stalled.Errorc, server.ErrCompacted)
	<-elsewhere.Eventc
	require.Equal(t, start+3, (<-elsewhere.Eventc).CurrentRev)

	require.Equal(t, start+3, watchRange(t, store, "/k", "", start+2).CompactRevision)
	require.Zero(t, watchRange(t, store, "/k", "", start+3).CompactRevision)
}

func TestEachWatchOfAStreamHasItsOwnKeys(t *testing.T) {
	store := openStore(t, emptyFile(t))
	connection := dial(t, store)
	stream, err := etcdserverpb.NewWatchClient(connection).Watch(t.Context())
	require.NoError(t, err)
	keys := []string{"/k", compactKey} // kine stores the second under another name
	for _, key := range keys {
		create := &etcdserverpb.WatchCreateRequest{Key: []byte(key)}
		require.NoError(t, stream.Send(&etcdserverpb.WatchRequest{
			RequestUnion: &etcdserverpb.WatchRequest_CreateRequest{CreateRequest: create},
		}))
	}
	for range keys {
		response, err := stream.Recv()
		require.NoError(t, err)
		require.True(t, response.Created)
	}
	for _, key := range keys {
		_, err := etcdserverpb.NewKVClient(connection).Put(t.Context(), &etcdserverpb.PutRequest{Key: []byte(key)})
		require.NoError(t, err)
		response, err := stream.Recv()
		require.NoError(t, err)
		require.Equal(t, key, string(response.Events[0].Kv.Key))
	}
}

func TestTheFeedForgetsOldChanges(t *testing.T) {
	f := feed{advanced: make(chan struct{})}
	const writes = maxFeedBytes / rowOverhead
	for n := range int64(writes) {
		require.True(t, f.publish([]*write{{key: fmt.Sprint(n + 1), outcome: outcome{revision: n + 1}}}))
	}
	require.False(t, f.replay(0, nil))
	var last int64
	require.True(t, f.replay(writes/2, func(revision int64, c change) bool {
		require.Equal(t, fmt.Sprint(revision), c.key)
		last = revision
		return true
	}))
	require.EqualValues(t, writes, last)
}
