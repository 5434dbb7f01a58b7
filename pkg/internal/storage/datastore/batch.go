package datastore

import (
	"context"
	"database/sql"
	"sync/atomic"

	"github.com/k3s-io/kine/pkg/drivers/generic"
	"github.com/k3s-io/kine/pkg/server"
)

// A batch takes no more writes once it has so many, or so many bytes.
const maxBatch, maxBatchBytes = 128, 4 << 20

// oneWriter is kine's dialect, but puts all the writes that wait into one transaction, and runs one at a time.
// So they keep their order, and share a flush. On their own connections, they would poll for SQLite's lock.
// On PostgreSQL, a list could name a revision while an earlier one is still to come, and its watch miss that.
type oneWriter struct {
	*generic.Generic
	queue chan *write
	ended <-chan struct{}
	// newest gets the revision of each write that succeeds, before its writer hears of it.
	newest *atomic.Int64
	health *health
}

// write is one of kine's. revision, which is zero if its condition did not hold, and err are set once done is closed.
type write struct {
	key              string
	created, deleted bool
	previous, ttl    int64
	value            []byte

	done     chan struct{}
	revision int64
	err      error
}

// committer writes a batch, whole or not at all, and sets its revisions.
type committer func(ctx context.Context, batch []*write) error

func newOneWriter(ctx context.Context, kine *generic.Generic, s *Store) oneWriter {
	return oneWriter{kine, make(chan *write), ctx.Done(), &s.newest, &s.health}
}

// run returns when ctx ends. After an error for which isOfOne holds, nothing has been written, and each tries alone.
func (o oneWriter) run(ctx context.Context, commit committer, isOfOne func(error) bool) {
	for {
		var batch []*write
		select {
		case <-ctx.Done():
			return
		case first := <-o.queue:
			batch = o.gather(first)
		}
		err := commit(ctx, batch)
		for i, one := range batch {
			one.err = err
			if len(batch) > 1 && isOfOne(err) {
				one.err = commit(ctx, batch[i:i+1])
			}
			if one.err == nil && one.revision > o.newest.Load() {
				o.newest.Store(one.revision)
			}
			if one.err != nil || one.revision > 0 { // a write whose condition did not hold proves nothing
				o.health.observeWrite(one.err)
			}
			close(one.done)
		}
	}
}

func (o oneWriter) gather(first *write) []*write {
	batch := []*write{first}
	for size := len(first.value); len(batch) < maxBatch && size < maxBatchBytes; {
		select {
		case next := <-o.queue:
			batch, size = append(batch, next), size+len(next.value)
		default:
			return batch
		}
	}
	return batch
}

// BeginTx knows a write by its isolation level, which kine gives nothing else.
func (o oneWriter) BeginTx(ctx context.Context, options *sql.TxOptions) (server.Transaction, error) {
	if options != nil && options.Isolation == sql.LevelReadCommitted {
		return queued{writer: o}, nil
	}
	return o.Generic.BeginTx(ctx, options)
}

// queued is kine's transaction for one write. That has been committed when Insert returns.
type queued struct {
	server.Transaction
	writer oneWriter
}

func (queued) Commit() error   { return nil }
func (queued) Rollback() error { return nil }

func (q queued) Insert(ctx context.Context, key string, created, deleted bool, previous, ttl int64, value []byte) (int64, error) {
	one := &write{key: key, created: created, deleted: deleted, previous: previous, ttl: ttl, value: value, done: make(chan struct{})}
	select {
	case q.writer.queue <- one:
	case <-q.writer.ended:
		return 0, sql.ErrConnDone
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	// Whatever ctx does: kine has to hear of the revision, and value is in use.
	<-one.done
	if one.err != nil {
		if cause, ok := ctx.Value(causeKey{}).(*error); ok {
			*cause = one.err
		}
		return 0, one.err
	}
	if written, ok := ctx.Value(writtenKey{}).(*int64); ok {
		*written = one.revision
	}
	return one.revision, nil
}

// writtenKey holds where a context's last Insert notes its revision.
type writtenKey struct{}

// causeKey holds where a context's Insert notes its error, of which kine passes on only the text.
type causeKey struct{}
