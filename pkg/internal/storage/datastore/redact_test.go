package datastore

import (
	"context"
	"crypto/rand"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"slipway.dev/slipway/internal/pgtest"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
)

// change is the transaction in which the apiserver writes a key that it knows at a revision, or at zero as absent.
func change(key []byte, revision int64, to *etcdserverpb.RequestOp) *etcdserverpb.TxnRequest {
	request := &etcdserverpb.TxnRequest{
		Compare: []*etcdserverpb.Compare{{Key: key, Target: etcdserverpb.Compare_MOD, TargetUnion: &etcdserverpb.Compare_ModRevision{ModRevision: revision}}},
		Success: []*etcdserverpb.RequestOp{to},
	}
	if revision > 0 {
		request.Failure = []*etcdserverpb.RequestOp{{Request: &etcdserverpb.RequestOp_RequestRange{RequestRange: &etcdserverpb.RangeRequest{Key: key}}}}
	}
	return request
}

func putting(key []byte) *etcdserverpb.RequestOp {
	return &etcdserverpb.RequestOp{Request: &etcdserverpb.RequestOp_RequestPut{RequestPut: &etcdserverpb.PutRequest{Key: key}}}
}

func TestNoRequestNamesAServerThatIsAway(t *testing.T) {
	running := pgtest.Start(t)
	store := opened(t, emptyDatabase(t, running))
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	connection := dial(t, store)
	kv, key := etcdserverpb.NewKVClient(connection), []byte("/k/old")
	revision := store.put(t, string(key), nil)
	transact := func(request *etcdserverpb.TxnRequest) error { _, err := kv.Txn(ctx, request); return err }

	t.Log("what the server refuses of one key is no outage")
	long := []byte("/k/")
	for range 200 {
		long = fmt.Append(long, rand.Text())
	}
	require.ErrorContains(t, transact(change(long, 0, putting(long))), "may be too long")

	t.Log("after a conflict, kine forgets its revision, and a watch from zero asks the server for it")
	require.NoError(t, transact(change(key, revision+1, putting(key))))

	running.Stop(t, pgtest.Immediate)
	all := &etcdserverpb.RangeRequest{Key: []byte("/k/"), RangeEnd: []byte("/k0")}
	deleting := &etcdserverpb.RequestOp{Request: &etcdserverpb.RequestOp_RequestDeleteRange{RequestDeleteRange: &etcdserverpb.DeleteRangeRequest{Key: key}}}
	for name, request := range map[string]func() error{
		"create": func() error { return transact(change([]byte("/k/new"), 0, putting([]byte("/k/new")))) },
		"update": func() error { return transact(change(key, revision, putting(key))) },
		"delete": func() error { return transact(change(key, revision, deleting)) },
		"get":    func() error { _, err := kv.Range(ctx, &etcdserverpb.RangeRequest{Key: key}); return err },
		"list":   func() error { _, err := kv.Range(ctx, all); return err },
		"count": func() error {
			_, err := kv.Range(ctx, &etcdserverpb.RangeRequest{Key: all.Key, RangeEnd: all.RangeEnd, CountOnly: true})
			return err
		},
		"streamed list": func() error {
			stream, err := kv.RangeStream(ctx, all)
			if err == nil {
				_, err = stream.Recv()
			}
			return err
		},
		"compact": func() error {
			_, err := kv.Compact(ctx, &etcdserverpb.CompactionRequest{Revision: revision})
			return err
		},
		"status": func() error {
			_, err := etcdserverpb.NewMaintenanceClient(connection).Status(ctx, &etcdserverpb.StatusRequest{})
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			for range 2 { // the first may lose a connection, and the second fails to make one
				told := status.Convert(request())
				require.Equal(t, postgres.Explain(postgres.ErrUnavailable), told.Message())
				require.Equal(t, codes.Unavailable, told.Code())
			}
		})
	}

	for _, from := range []int64{0, revision} {
		watch, err := etcdserverpb.NewWatchClient(connection).Watch(ctx)
		require.NoError(t, err)
		require.NoError(t, watch.Send(&etcdserverpb.WatchRequest{RequestUnion: &etcdserverpb.WatchRequest_CreateRequest{
			CreateRequest: &etcdserverpb.WatchCreateRequest{Key: key, StartRevision: from},
		}}))
		var answer *etcdserverpb.WatchResponse
		for !answer.GetCanceled() {
			answer, err = watch.Recv()
			require.NoError(t, err)
		}
		require.Equal(t, postgres.Explain(postgres.ErrUnavailable), answer.CancelReason, "from %d", from)
	}

	t.Log("a request that has ended hears only that")
	cancel()
	require.ErrorIs(t, store.discreetly(ctx, store.db.PingContext), status.FromContextError(context.Canceled).Err())
}
