package datastore

import (
	"context"
	"database/sql"

	"github.com/k3s-io/kine/pkg/drivers/generic"
	"github.com/k3s-io/kine/pkg/server"
)

// A batch takes no more writes once it has reached either limit.
const (
	maxBatchWrites = 128
	maxBatchBytes  = 4 << 20
)

// batchWriter wraps kine's dialect. It commits all waiting writes in one transaction, and runs one transaction at a
// time, so writes keep their order and share an fsync. On separate connections, writes would poll for SQLite's lock. On
// PostgreSQL, a list could name a revision while an earlier one is still uncommitted, and a watch from that list would
// miss the earlier write.
type batchWriter struct {
	*generic.Generic
	store   *Store
	queue   chan *write
	stopped <-chan struct{}
}

// write is one row that kine appends.
type write struct {
	key              string
	created, deleted bool
	previous, ttl    int64
	value            []byte

	// done is closed once revision and err are set. revision is zero if the write's condition did not hold.
	done     chan struct{}
	revision int64
	err      error
}

// committer writes a batch atomically, and sets the revisions of its writes.
type committer func(ctx context.Context, batch []*write) error

func newBatchWriter(ctx context.Context, s *Store) batchWriter {
	return batchWriter{s.dialect, s, make(chan *write), ctx.Done()}
}

// run commits batches until ctx ends. If a batch fails with an error that a single row may have caused, as isRowError
// decides, each of its writes is retried alone.
func (w batchWriter) run(ctx context.Context, commit committer, isRowError func(error) bool) {
	for {
		var batch []*write
		select {
		case <-ctx.Done():
			return
		case first := <-w.queue:
			batch = w.gather(first)
		}
		err := commit(ctx, batch)
		for i, pending := range batch {
			pending.err = err
			if len(batch) > 1 && isRowError(err) {
				pending.err = commit(ctx, batch[i:i+1])
			}
			// The Store has to know the revision before the write is acknowledged, so that CurrentRevision never lags.
			if pending.err == nil && pending.revision > w.store.lastRevision.Load() {
				w.store.lastRevision.Store(pending.revision)
			}
			if pending.err != nil || pending.revision > 0 { // A failed condition says nothing about the storage.
				w.store.health.observeWrite(pending.err)
			}
			close(pending.done)
		}
	}
}

// gather returns a batch of first and the writes that are already waiting.
func (w batchWriter) gather(first *write) []*write {
	batch := []*write{first}
	for size := len(first.value); len(batch) < maxBatchWrites && size < maxBatchBytes; {
		select {
		case next := <-w.queue:
			batch = append(batch, next)
			size += len(next.value)
		default:
			return batch
		}
	}
	return batch
}

// BeginTx returns a queuedTx for a write, and a real transaction for anything else. It recognises a write by its
// isolation level, which kine uses for nothing else.
func (w batchWriter) BeginTx(ctx context.Context, options *sql.TxOptions) (server.Transaction, error) {
	if options != nil && options.Isolation == sql.LevelReadCommitted {
		return queuedTx{writer: w}, nil
	}
	return w.Generic.BeginTx(ctx, options)
}

// queuedTx stands in for kine's transaction of one write. The write has been committed when Insert returns.
type queuedTx struct {
	server.Transaction
	writer batchWriter
}

func (queuedTx) Commit() error   { return nil }
func (queuedTx) Rollback() error { return nil }

func (q queuedTx) Insert(
	ctx context.Context, key string, created, deleted bool, previous, ttl int64, value []byte,
) (int64, error) {
	pending := &write{
		key:      key,
		created:  created,
		deleted:  deleted,
		previous: previous,
		ttl:      ttl,
		value:    value,
		done:     make(chan struct{}),
	}
	select {
	case q.writer.queue <- pending:
	case <-q.writer.stopped:
		return 0, sql.ErrConnDone
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	// Wait even if ctx ends, because kine has to learn the revision, and the batch is still using value.
	<-pending.done
	if pending.err != nil {
		if cause, ok := ctx.Value(causeKey{}).(*error); ok {
			*cause = pending.err
		}
		return 0, pending.err
	}
	if written, ok := ctx.Value(writtenKey{}).(*int64); ok {
		*written = pending.revision
	}
	return pending.revision, nil
}

// writtenKey is the context key of an *int64, in which Insert records its revision.
type writtenKey struct{}

// causeKey is the context key of an *error, in which Insert records its error. kine passes on only the error's text.
type causeKey struct{}
