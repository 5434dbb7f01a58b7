package datastore

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"k8s.io/apimachinery/pkg/util/wait"
)

func TestAWatchsProgressNeverGoesBack(t *testing.T) {
	const writers, each = 4, 200
	store := openStore(t, emptyFile(t))
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()

	watch, err := etcdserverpb.NewWatchClient(dial(t, store)).Watch(ctx)
	require.NoError(t, err)
	require.NoError(t, watch.Send(&etcdserverpb.WatchRequest{RequestUnion: &etcdserverpb.WatchRequest_CreateRequest{
		CreateRequest: &etcdserverpb.WatchCreateRequest{
			Key:            []byte("/a/"),
			RangeEnd:       []byte("/a0"),
			ProgressNotify: true,
		},
	}}))
	created, err := watch.Recv()
	require.NoError(t, err)
	require.True(t, created.Created)
	running.Go(func() {
		wait.UntilWithContext(ctx, func(context.Context) {
			// Recv reports a failure to send.
			_ = watch.Send(&etcdserverpb.WatchRequest{RequestUnion: &etcdserverpb.WatchRequest_ProgressRequest{
				ProgressRequest: &etcdserverpb.WatchProgressRequest{},
			}})
		}, 200*time.Microsecond)
	})
	var writing sync.WaitGroup
	create := func(key string) {
		_, err := store.backend.Create(t.Context(), key, []byte("v"), 0)
		assert.NoError(t, err)
	}
	for w := range writers {
		writing.Go(func() {
			for n := range each {
				create(fmt.Sprintf("/a/%d-%d", w, n))
			}
		})
	}
	running.Go(func() {
		writing.Wait()
		create("/b/unwatched")
	})

	// Only a report can tell of the last write, so this does not end if they are all dropped.
	var events int
	var lastEvent, reached int64
	for events < writers*each || reached == lastEvent {
		response, err := watch.Recv()
		require.NoError(t, err)
		revision := response.Header.Revision
		if n := len(response.Events); n > 0 {
			revision = response.Events[n-1].Kv.ModRevision
			events += n
			lastEvent = revision
		}
		require.GreaterOrEqual(t, revision, reached)
		reached = revision
	}
}

func TestTheCurrentRevisionIsThatOfTheLastWrite(t *testing.T) {
	onBothDrivers(t, func(t *testing.T, source Source) {
		store := openStore(t, source)
		backend := servedBackend{store.backend, store}
		for i := range 20 {
			var writing sync.WaitGroup
			written := make([]int64, 8)
			for n := range written {
				writing.Go(func() {
					var err error
					written[n], err = backend.Create(t.Context(), fmt.Sprintf("/a/%d-%d", i, n), []byte("v"), 0)
					assert.NoError(t, err)
				})
			}
			writing.Wait()
			current, err := backend.CurrentRevision(t.Context())
			require.NoError(t, err)
			require.Equal(t, slices.Max(written), current)
		}
	})
}
