package datastore

import (
	"context"
	"crypto/rand"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"slipway.dev/slipway/internal/pgtest"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
)

// txn is the transaction with which the apiserver writes a key that it knows at a revision. Zero means absent.
func txn(key []byte, revision int64, to *etcdserverpb.RequestOp) *etcdserverpb.TxnRequest {
	request := &etcdserverpb.TxnRequest{
		Compare: []*etcdserverpb.Compare{
			{
				Key:         key,
				Target:      etcdserverpb.Compare_MOD,
				TargetUnion: &etcdserverpb.Compare_ModRevision{ModRevision: revision},
			},
		},
		Success: []*etcdserverpb.RequestOp{to},
	}
	if revision > 0 {
		get := &etcdserverpb.RequestOp_RequestRange{RequestRange: &etcdserverpb.RangeRequest{Key: key}}
		request.Failure = []*etcdserverpb.RequestOp{{Request: get}}
	}
	return request
}

func putOp(key []byte) *etcdserverpb.RequestOp {
	return &etcdserverpb.RequestOp{
		Request: &etcdserverpb.RequestOp_RequestPut{RequestPut: &etcdserverpb.PutRequest{Key: key}},
	}
}

func TestNoRequestNamesAServerThatIsAway(t *testing.T) {
	t.Parallel()
	pg := pgtest.Start(t)
	store := openStore(t, emptyDatabase(t, pg))
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	connection := dial(t, store)
	kv := etcdserverpb.NewKVClient(connection)
	key := []byte("/k/old")
	revision := store.put(t, string(key), nil)
	transact := func(request *etcdserverpb.TxnRequest) error { _, err := kv.Txn(ctx, request); return err }

	t.Log("what the server refuses of one key is no outage")
	long := []byte("/k/")
	for range 200 {
		long = fmt.Append(long, rand.Text())
	}
	require.ErrorContains(t, transact(txn(long, 0, putOp(long))), "may be too long")

	t.Log("after a conflict, kine forgets its revision, and a watch from zero asks the server for it")
	require.NoError(t, transact(txn(key, revision+1, putOp(key))))

	t.Log("a streamed list never reaches the server")
	stream, err := kv.RangeStream(ctx, &etcdserverpb.RangeRequest{Key: []byte("/k/"), RangeEnd: []byte("/k0")})
	require.NoError(t, err)
	_, err = stream.Recv()
	require.Equal(t, codes.Unimplemented, status.Code(err))

	pg.Stop(t, pgtest.Immediate)
	for name, request := range requestsOfEveryKind(ctx, connection, key, revision) {
		t.Run(name, func(t *testing.T) {
			for range 2 { // The first request may lose a connection, and the second fails to make one.
				got := status.Convert(request())
				require.Equal(t, postgres.TenantMessage(postgres.ErrUnavailable), got.Message())
				require.Equal(t, codes.Unavailable, got.Code())
			}
		})
	}

	for _, from := range []int64{0, revision} {
		watch, err := etcdserverpb.NewWatchClient(connection).Watch(ctx)
		require.NoError(t, err)
		require.NoError(t, watch.Send(&etcdserverpb.WatchRequest{RequestUnion: &etcdserverpb.WatchRequest_CreateRequest{
			CreateRequest: &etcdserverpb.WatchCreateRequest{Key: key, StartRevision: from},
		}}))
		var response *etcdserverpb.WatchResponse
		for !response.GetCanceled() {
			response, err = watch.Recv()
			require.NoError(t, err)
		}
		require.Equal(t, postgres.TenantMessage(postgres.ErrUnavailable), response.CancelReason, "from %d", from)
	}

	t.Log("a cancelled request reports only its cancellation")
	cancel()
	require.ErrorIs(t, store.redactor().call(ctx, store.dialect.DB.PingContext),
		status.FromContextError(context.Canceled).Err())
}

// requestsOfEveryKind returns the requests that an apiserver makes, other than watches. key exists at revision.
func requestsOfEveryKind(
	ctx context.Context, connection *grpc.ClientConn, key []byte, revision int64,
) map[string]func() error {
	kv := etcdserverpb.NewKVClient(connection)
	write := func(request *etcdserverpb.TxnRequest) func() error {
		return func() error {
			_, err := kv.Txn(ctx, request)
			return err
		}
	}
	read := func(request *etcdserverpb.RangeRequest) func() error {
		return func() error {
			_, err := kv.Range(ctx, request)
			return err
		}
	}
	all := &etcdserverpb.RangeRequest{Key: []byte("/k/"), RangeEnd: []byte("/k0")}
	deleteOp := &etcdserverpb.RequestOp{Request: &etcdserverpb.RequestOp_RequestDeleteRange{
		RequestDeleteRange: &etcdserverpb.DeleteRangeRequest{Key: key},
	}}
	return map[string]func() error{
		"create": write(txn([]byte("/k/new"), 0, putOp([]byte("/k/new")))),
		"update": write(txn(key, revision, putOp(key))),
		"delete": write(txn(key, revision, deleteOp)),
		"get":    read(&etcdserverpb.RangeRequest{Key: key}),
		"list":   read(all),
		"count":  read(&etcdserverpb.RangeRequest{Key: all.Key, RangeEnd: all.RangeEnd, CountOnly: true}),
		"compact": func() error {
			_, err := kv.Compact(ctx, &etcdserverpb.CompactionRequest{Revision: revision})
			return err
		},
		"status": func() error {
			_, err := etcdserverpb.NewMaintenanceClient(connection).Status(ctx, &etcdserverpb.StatusRequest{})
			return err
		},
	}
}
