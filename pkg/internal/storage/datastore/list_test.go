package datastore

import (
	"cmp"
	"database/sql"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/k3s-io/kine/pkg/server"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

// seed replaces a datastore's content with count entries under /k/, and opens it.
func seed(t *testing.T, source Source, count, bytes int) *Store {
	t.Helper()
	value := make([]byte, bytes)
	require.NoError(t, Replace(t.Context(), source, keepNone, func(put func(Entry) error) error {
		for n := range count {
			if err := put(Entry{Key: fmt.Sprint("/k/", n), Value: value}); err != nil {
				return err
			}
		}
		return nil
	}))
	return openStore(t, source)
}

// listPages lists /k/ as the apiserver does, and calls each with every page.
func listPages(
	t *testing.T, kv etcdserverpb.KVClient, limit, revision int64, each func(*etcdserverpb.RangeResponse),
) {
	t.Helper()
	request := &etcdserverpb.RangeRequest{Key: []byte("/k/"), RangeEnd: []byte("/k0"), Limit: limit, Revision: revision}
	for more := true; more; {
		response, err := kv.Range(t.Context(), request, grpc.MaxCallRecvMsgSize(math.MaxInt32))
		require.NoError(t, err)
		each(response)
		if more = response.More; more {
			request.Key = fmt.Appendf(nil, "%s\x00", response.Kvs[len(response.Kvs)-1].Key)
			request.Revision = cmp.Or(request.Revision, response.Header.Revision)
		}
	}
}

func TestAListHasWhatKinesOwnHas(t *testing.T) {
	onBothDrivers(t, func(t *testing.T, source Source) {
		ctx, store := t.Context(), seed(t, source, planRows+20, 1)
		kv := etcdserverpb.NewKVClient(dial(t, store))
		store.put(t, "/k0", nil)
		random := rand.New(rand.NewPCG(1, 2))
		revisions := []int64{0}
		for n := range 90 {
			key, value := fmt.Sprint("/k/", random.IntN(12)), fmt.Append(nil, n)
			switch existing, _ := store.Get(ctx, key); {
			case existing == nil:
				store.put(t, key, value)
			case random.IntN(2) == 0:
				require.NoError(t, store.Delete(ctx, key))
			default:
				require.NoError(t, store.Update(ctx, key, value))
			}
			if n%30 == 0 {
				revisions = append(revisions, store.feed.head.Load())
			}
		}

		for _, revision := range revisions {
			_, want, err := store.backend.List(ctx, "/k/", "/k0", 0, revision, false)
			require.NoError(t, err)
			for _, limit := range []int64{0, 100, planRows, int64(len(want))} {
				var got []*server.KeyValue
				listPages(t, kv, limit, revision, func(page *etcdserverpb.RangeResponse) {
					remaining := int64(len(want) - len(got))
					require.Equal(t, remaining, page.Count)
					require.Len(t, page.Kvs, int(min(remaining, cmp.Or(limit, remaining))))
					for _, e := range page.Kvs {
						got = append(got, &server.KeyValue{
							Key: string(e.Key), Value: e.Value,
							CreateRevision: e.CreateRevision, ModRevision: e.ModRevision,
						})
					}
				})
				require.Equal(t, want, got, "at revision %d, with limit %d", revision, limit)
			}
		}

		require.NoError(t, store.compactor.compact(ctx, revisions[2], 0))
		for revision, want := range map[int64]error{
			revisions[2] - 1:           server.ErrCompacted,
			revisions[2]:               nil,
			store.feed.head.Load() + 1: server.ErrFutureRev,
		} {
			request := &etcdserverpb.RangeRequest{Key: []byte("/k/"), RangeEnd: []byte("/k0"), Revision: revision}
			_, err := kv.Range(ctx, request)
			require.ErrorIs(t, err, want)
		}
	})
}

func TestAPageIsBoundedInBytes(t *testing.T) {
	onBothDrivers(t, func(t *testing.T, source Source) {
		const count, bytes = 11, 1 << 20
		store := seed(t, source, count, bytes)
		kv := etcdserverpb.NewKVClient(dial(t, store))
		var keys int
		// In all, these lists are larger than maxListingBytes, so each has to return its share.
		for range 4 {
			listPages(t, kv, 10_000, 0, func(page *etcdserverpb.RangeResponse) {
				require.Less(t, proto.Size(page), maxPageBytes+bytes)
				keys += len(page.Kvs)
			})
		}
		require.Equal(t, 4*count, keys)
		listPages(t, kv, 0, 0, func(page *etcdserverpb.RangeResponse) {
			require.Len(t, page.Kvs, count, "the apiserver asks for no more if it has set no limit")
		})
		entries, err := store.List(t.Context(), "/k/")
		require.NoError(t, err)
		require.Len(t, entries, count)
	})
}

func TestAPageIsReadWithoutSortingTheRange(t *testing.T) {
	onBothDrivers(t, func(t *testing.T, source Source) {
		store := seed(t, source, 2*planRows, 400)
		explain, column := "EXPLAIN ", []any{new(string)}
		if _, isFile := source.(File); isFile {
			explain, column = "EXPLAIN QUERY PLAN ", []any{new(int), new(int), new(int), column[0]}
		}
		var plan string
		require.NoError(t, store.query(t.Context(), explain+selectLengths, func(rows *sql.Rows) error {
			err := rows.Scan(column...)
			plan += *column[len(column)-1].(*string) + "\n"
			return err
		}, "/k/", "/k0", store.feed.head.Load(), planRows))
		require.NotRegexp(t, "Sort|TEMP B-TREE", plan)
	})
}
