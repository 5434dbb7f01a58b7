package datastore

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/k3s-io/kine/pkg/server"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
)

// kine's own watches read all history of all keys at once, and queue up to 200 batches of any size. A watch in this
// file keeps only a revision, and reads its next page when its client has taken the last.

const (
	// maxWatchPageBytes ends a batch of events.
	maxWatchPageBytes = 1 << 20
	// retryDelay is the pause after a read that has failed.
	retryDelay = time.Second
)

// watchRequestKey is the context key of the request that creates a watch.
type watchRequestKey struct{}

// rangeStream passes the range of each new watch to the backend, to which kine gives only the stream's context. kine
// asks for that context after it has received the request, on the same goroutine.
type rangeStream struct {
	grpc.ServerStream
	created *etcdserverpb.WatchCreateRequest
}

func passWatchRange(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	return handle(service, &rangeStream{ServerStream: stream})
}

func (s *rangeStream) RecvMsg(message any) error {
	err := s.ServerStream.RecvMsg(message)
	request, _ := message.(*etcdserverpb.WatchRequest)
	s.created = request.GetCreateRequest()
	return err
}

func (s *rangeStream) Context() context.Context {
	return context.WithValue(s.ServerStream.Context(), watchRequestKey{}, s.created)
}

// Watch sends the events from a revision on, or from now if that is zero.
func (b servedBackend) Watch(ctx context.Context, revision int64) server.WatchResult {
	keys := rangeOf(nil, []byte{0})
	// The range is read only now, because kine replaces the key in the apiserver's watch on its compactions.
	if request, _ := ctx.Value(watchRequestKey{}).(*etcdserverpb.WatchCreateRequest); request != nil {
		keys = rangeOf(request.Key, request.RangeEnd)
	}
	batches, failure := make(chan server.EventBatch), make(chan error, 1)
	result := server.WatchResult{Eventc: batches, Errorc: failure}

	current, err := b.store.newestRevision(ctx)
	result.CurrentRevision = current
	w := &watch{store: b.store, keys: keys, sent: current}
	switch compacted := b.store.compactor.revision.Load(); {
	case err != nil, revision == 0:
	case revision < compacted:
		result.CompactRevision, err = compacted, server.ErrCompacted
	case revision > current+1:
		err = server.ErrFutureRev
	default:
		w.sent = revision - 1
	}
	go func() {
		defer close(batches)
		if err == nil {
			err = w.run(ctx, batches)
		}
		failure <- err
	}()
	return result
}

// watch is a client's position in the history of a range of keys.
type watch struct {
	store *Store
	keys  keyRange
	// sent is the revision up to which the client has all events.
	sent int64
}

// run sends batches until ctx ends, or the next one has been compacted. It waits out any other failure. A batch with no
// events tells kine how far the watch has got.
func (w *watch) run(ctx context.Context, batches chan<- server.EventBatch) error {
	batch := server.EventBatch{CurrentRev: w.sent}
	for {
		select {
		case batches <- batch:
		case <-ctx.Done():
			return nil
		}
		w.sent, batch = batch.CurrentRev, server.EventBatch{}

		for batch.CurrentRev <= w.sent {
			var (
				advanced = w.store.feed.next()
				retry    <-chan time.Time
				err      error
			)
			switch batch, err = w.nextBatch(ctx); {
			case errors.Is(err, server.ErrCompacted):
				return err
			case err != nil:
				advanced, retry = nil, time.After(retryDelay)
			case batch.CurrentRev > w.sent:
				continue
			}
			select {
			case <-advanced:
			case <-retry:
			case <-w.store.closed:
				return nil
			case <-ctx.Done():
				return nil
			}
		}
	}
}

// nextBatch returns the next page of events, or an empty batch if it fails.
func (w *watch) nextBatch(ctx context.Context) (server.EventBatch, error) {
	batch := server.EventBatch{CurrentRev: w.sent}
	var bytes int
	add := func(revision int64, c change) bool {
		if bytes >= maxWatchPageBytes {
			return false
		}
		if w.keys.contains(c.key) {
			bytes += rowOverhead + len(c.key) + c.bytes
		}
		batch.CurrentRev = revision
		return true
	}

	var err error
	remembered := w.store.feed.replay(w.sent, add)
	if !remembered {
		err = w.replayTable(ctx, add)
	}
	if err == nil && bytes > 0 {
		batch.Events, err = w.readEvents(ctx, batch.CurrentRev)
	}
	if err == nil && (bytes > 0 || !remembered) {
		err = w.store.compactor.checkCompacted(w.sent + 1)
	}
	if err != nil {
		return server.EventBatch{}, err
	}
	return batch, nil
}

// replayTable is like feed.replay, for a watch that is further behind than the feed remembers.
func (w *watch) replayTable(ctx context.Context, add func(int64, change) bool) error {
	const query = `SELECT id, name, coalesce(length(value), 0) + coalesce(length(old_value), 0)
		FROM kine WHERE id > $1 ORDER BY id LIMIT $2`
	return w.store.query(ctx, query, func(rows *sql.Rows) error {
		var (
			revision int64
			c        change
		)
		err := rows.Scan(&revision, &c.key, &c.bytes)
		add(revision, c)
		return err
	}, w.sent, planRows)
}

// readEvents returns the events up to a revision.
func (w *watch) readEvents(ctx context.Context, upTo int64) (events []*server.Event, err error) {
	// The concatenations keep the planners from searching by name.
	const query = `SELECT id, name, created, deleted, coalesce(nullif(create_revision, 0), id), prev_revision, lease,
			value, old_value
		FROM kine WHERE id > $1 AND id <= $2 AND name || '' >= $3 AND name || '' < $4 ORDER BY id`
	start, end := w.store.bounds(w.keys)
	err = w.store.query(ctx, query, func(rows *sql.Rows) error {
		kv, previous := &server.KeyValue{}, &server.KeyValue{}
		event := &server.Event{KV: kv, PrevKV: previous}
		err := rows.Scan(&kv.ModRevision, &kv.Key, &event.Create, &event.Delete, &kv.CreateRevision,
			&previous.ModRevision, &kv.Lease, &kv.Value, &previous.Value)
		previous.Key, previous.CreateRevision = kv.Key, kv.CreateRevision
		events = append(events, event)
		return err
	}, w.sent, upTo, start, end)
	return events, err
}
