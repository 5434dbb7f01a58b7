package datastore

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/k3s-io/kine/pkg/server"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/utils/lru"
)

// kine's own lists limit only the number of keys in a page, and sort and count the whole range for each page. The lists
// in this file limit the bytes too, and a page costs only what it holds.

const (
	// maxPageBytes ends a page. The apiserver asks for more until it has as many objects as it wants.
	maxPageBytes = 4 << 20
	// maxListingBytes limits the pages that are being read or sent at once.
	maxListingBytes = 8 * maxPageBytes
	// rowOverhead is the memory that a row in a response needs beside its key and its value.
	rowOverhead = 200
	// planRows is how many rows' sizes are read in one statement.
	planRows = 512
	// maxContinuations is how many paged lists can be under way before one has to count its range again.
	maxContinuations = 256

	// fromRange selects the keys from $1 up to $2 as they were at revision $3. The additions of zero, and the name as
	// a range, keep the planners from searching by id.
	fromRange = ` FROM kine AS k WHERE name >= $1 AND name < $2 AND deleted = 0 AND id + 0 = (
		SELECT id FROM kine WHERE name >= k.name AND name <= k.name AND id + 0 <= $3
		ORDER BY name DESC, id DESC LIMIT 1)`
	selectLengths = "SELECT name, coalesce(length(value), 0)" + fromRange + " ORDER BY name LIMIT $4"
)

// keyRange is the keys from start up to, but not including, end.
type keyRange struct{ start, end string }

// rangeOf converts etcd's forms for one key, and for all keys from one on.
func rangeOf(key, end []byte) keyRange {
	r := keyRange{string(key), string(end)}
	switch r.end {
	case "":
		r.end = r.start + "\x00"
	case "\x00":
		r.end = "\U0010FFFF"
	}
	return r
}

func (r keyRange) contains(key string) bool { return r.start <= key && key < r.end }

// listing is a range of keys at one revision.
type listing struct {
	keyRange
	revision int64
}

// page is the start of a listing.
type page struct {
	listing
	keys, bytes int64
	// rest is what follows the page, if more is true.
	rest listing
	more bool
}

// lister reads ranges of keys.
type lister struct {
	store *Store
	// pages limits the bytes of the pages under way. wholeLists allows one larger response at a time.
	pages, wholeLists *semaphore.Weighted
	// counts holds the number of keys in the listings that follow recent pages.
	counts *lru.Cache
}

func newLister(s *Store) lister {
	return lister{s, semaphore.NewWeighted(maxListingBytes), semaphore.NewWeighted(1), lru.New(maxContinuations)}
}

// serve answers a request for a range. The response counts as under way until ctx ends.
func (l lister) serve(ctx context.Context, r *etcdserverpb.RangeRequest) (*etcdserverpb.RangeResponse, error) {
	current, err := l.store.newestRevision(ctx)
	if err != nil {
		return nil, err
	}
	all := listing{rangeOf(r.Key, r.RangeEnd), current}
	if r.Revision > current {
		return nil, server.ErrFutureRev
	} else if r.Revision > 0 {
		all.revision = r.Revision
	}
	response := &etcdserverpb.RangeResponse{Header: &etcdserverpb.ResponseHeader{Revision: current}}
	if r.CountOnly {
		response.Count, err = l.count(ctx, all)
		return response, err
	}

	p, err := l.plan(ctx, all, r.Limit, r.KeysOnly)
	if err != nil {
		return nil, err
	}
	response.Count, response.More = p.keys, p.more
	if p.more {
		if response.Count, err = l.count(ctx, all); err != nil {
			return nil, err
		}
		l.counts.Add(p.rest, response.Count-p.keys)
	}
	if err := l.reserve(ctx, p, r.Limit == 0 && !r.KeysOnly); err != nil {
		return nil, err
	}
	err = l.read(ctx, p, r.KeysOnly, func(kv *mvccpb.KeyValue) { response.Kvs = append(response.Kvs, kv) })
	return response, err
}

// plan finds the first page of a listing, without reading values. With no limit, the page is the whole listing,
// because the apiserver would then not ask for the rest.
func (l lister) plan(ctx context.Context, all listing, limit int64, keysOnly bool) (page, error) {
	p := page{listing: all, rest: all}
	for {
		rowsWanted, before := int64(planRows), p.keys
		if limit > 0 {
			rowsWanted = min(rowsWanted, limit-p.keys+1)
		}
		err := l.query(ctx, selectLengths, p.rest, func(rows *sql.Rows) error {
			var (
				key    string
				length int64
			)
			if p.more = limit > 0 && (p.keys == limit || p.bytes >= maxPageBytes); p.more {
				return nil
			}
			err := rows.Scan(&key, &length)
			if keysOnly {
				length = 0
			}
			p.keys++
			p.bytes += rowOverhead + int64(len(key)) + length
			p.rest.start = key + "\x00"
			return err
		}, rowsWanted)
		if err != nil || p.keys-before < rowsWanted {
			return p, err
		}
	}
}

// reserve waits until there is memory for a page, and holds that until ctx ends.
func (l lister) reserve(ctx context.Context, p page, isWhole bool) error {
	memory, weight := l.pages, min(p.bytes, maxListingBytes)
	if isWhole && p.bytes > maxPageBytes {
		if err := l.store.Tracker.rateLimits.Load().waitToList(ctx, p.bytes-maxPageBytes); err != nil {
			return err
		}
		memory, weight = l.wholeLists, 1
	}
	if err := memory.Acquire(ctx, weight); err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { memory.Release(weight) })
	return nil
}

// read calls each with the entries of a page.
func (l lister) read(ctx context.Context, p page, keysOnly bool, each func(*mvccpb.KeyValue)) error {
	if p.keys == 0 {
		return nil
	}
	value := "value"
	if keysOnly {
		value = "NULL"
	}
	query := fmt.Sprint("SELECT name, id, coalesce(nullif(create_revision, 0), id), lease, ", value, fromRange,
		" ORDER BY name LIMIT $4")
	return l.query(ctx, query, p.listing, func(rows *sql.Rows) error {
		kv := &mvccpb.KeyValue{}
		if err := rows.Scan(&kv.Key, &kv.ModRevision, &kv.CreateRevision, &kv.Lease, &kv.Value); err != nil {
			return err
		}
		each(kv)
		return nil
	}, p.keys)
}

func (l lister) count(ctx context.Context, all listing) (count int64, err error) {
	if known, ok := l.counts.Get(all); ok {
		return known.(int64), l.store.compactor.checkCompacted(all.revision)
	}
	err = l.query(ctx, "SELECT count(*)"+fromRange, all, func(rows *sql.Rows) error { return rows.Scan(&count) })
	return count, err
}

// query runs a statement that has fromRange. It fails if compaction may have dropped a row that the listing needs.
func (l lister) query(ctx context.Context, query string, of listing, each func(*sql.Rows) error, more ...any) error {
	start, end := l.store.bounds(of.keyRange)
	if err := l.store.query(ctx, query, each, append([]any{start, end, of.revision}, more...)...); err != nil {
		return err
	}
	return l.store.compactor.checkCompacted(of.revision)
}

// listServer is kine's server, with the lister for ranges of keys.
type listServer struct {
	etcdserverpb.KVServer
	lister lister
}

func (s listServer) Range(ctx context.Context, r *etcdserverpb.RangeRequest) (*etcdserverpb.RangeResponse, error) {
	// kine refuses these options, which no apiserver uses.
	unsupported := r.SortOrder != 0 || r.SortTarget != 0 || r.Serializable ||
		r.MinModRevision|r.MaxModRevision|r.MinCreateRevision|r.MaxCreateRevision != 0
	if len(r.RangeEnd) == 0 || unsupported {
		return s.KVServer.Range(ctx, r)
	}
	return s.lister.serve(ctx, r)
}

// RangeStream makes an apiserver that streams its lists fall back to Range. kine's own would bypass the lister.
func (listServer) RangeStream(*etcdserverpb.RangeRequest, etcdserverpb.KV_RangeStreamServer) error {
	return status.Error(codes.Unimplemented, "lists are served in pages")
}
