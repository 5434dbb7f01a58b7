package datastore

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/k3s-io/kine/pkg/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/cert"
)

// dial serves a store on loopback, and connects to it.
func dial(t *testing.T, store *Store) *grpc.ClientConn {
	t.Helper()
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	require.NoError(t, err)
	pair, err := tls.X509KeyPair(certificate, key)
	require.NoError(t, err)
	roots, err := cert.NewPoolFromBytes(certificate)
	require.NoError(t, err)
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(store.Serve(l, &tls.Config{Certificates: []tls.Certificate{pair}}))
	connection, err := grpc.NewClient(l.Addr().String(), grpc.WithTransportCredentials(credentials.NewClientTLSFromCert(roots, "")))
	require.NoError(t, err)
	t.Cleanup(func() { _ = connection.Close() })
	return connection
}

func TestAWatchsProgressNeverGoesBack(t *testing.T) {
	const writers, each = 4, 200
	path := filepath.Join(t.TempDir(), "state.db")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	store, err := Open(t.Context(), File(path), true)
	require.NoError(t, err)
	t.Cleanup(store.Close)
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()

	watch, err := etcdserverpb.NewWatchClient(dial(t, store)).Watch(ctx)
	require.NoError(t, err)
	require.NoError(t, watch.Send(&etcdserverpb.WatchRequest{RequestUnion: &etcdserverpb.WatchRequest_CreateRequest{
		CreateRequest: &etcdserverpb.WatchCreateRequest{Key: []byte("/a/"), RangeEnd: []byte("/a0"), ProgressNotify: true},
	}}))
	created, err := watch.Recv()
	require.NoError(t, err)
	require.True(t, created.Created)
	running.Go(func() {
		wait.UntilWithContext(ctx, func(context.Context) {
			_ = watch.Send(&etcdserverpb.WatchRequest{RequestUnion: &etcdserverpb.WatchRequest_ProgressRequest{ // Recv has the error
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
	running.Go(func() { writing.Wait(); create("/b/unwatched") })

	// Only a report can tell of the last write, so this does not end if they are all dropped.
	var events int
	var lastEvent, reached int64
	for events < writers*each || reached == lastEvent {
		answer, err := watch.Recv()
		require.NoError(t, err)
		revision := answer.Header.Revision
		if n := len(answer.Events); n > 0 {
			revision = answer.Events[n-1].Kv.ModRevision
			events, lastEvent = events+n, revision
		}
		require.GreaterOrEqual(t, revision, reached)
		reached = revision
	}
}

func TestTheCurrentRevisionIsThatOfTheLastWrite(t *testing.T) {
	onBoth(t, func(t *testing.T, source Source) {
		store := opened(t, source)
		backend := guarded{store.backend, store}
		for round := range 20 {
			var writing sync.WaitGroup
			written := make([]int64, 8)
			for n := range written {
				writing.Go(func() {
					var err error
					written[n], err = backend.Create(t.Context(), fmt.Sprintf("/a/%d-%d", round, n), []byte("v"), 0)
					assert.NoError(t, err)
				})
			}
			writing.Wait()
			current, err := backend.CurrentRevision(t.Context())
			require.NoError(t, err)
			require.Equal(t, slices.Max(written), current)

			current, err = guarded{unreachable{}, store}.CurrentRevision(t.Context())
			require.NoError(t, err)
			require.Equal(t, slices.Max(written), current)
		}
	})
}

// unreachable is kine when it has to ask a database that is down.
type unreachable struct{ server.Backend }

func (unreachable) CurrentRevision(context.Context) (int64, error) { return 0, net.ErrClosed }
