package datastore

import (
	"context"
	"database/sql"
	"time"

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

	// growth is what the write adds to the objects, and previousLength is the length of the value that it replaces.
	growth         Amount
	previousLength int

	// done is closed once the outcome and err are set.
	done chan struct{}
	outcome
	err error
}

// outcome is what became of a write that has not failed.
type outcome struct {
	// revision is zero if the write's condition did not hold, or if the quota has refused it.
	revision int64
	refusal  error
}

// committer writes a batch atomically, and sets the revisions of its writes.
type committer func(ctx context.Context, batch []*write) error

func newBatchWriter(ctx context.Context, s *Store) batchWriter {
	return batchWriter{s.dialect, s, make(chan *write), ctx.Done()}
}

// run commits batches until ctx ends. If a batch fails with an error that a single row may have caused, as isRowError
// decides, each of its writes is retried alone.
func (w batchWriter) run(ctx context.Context, commit committer, isRowError func(error) bool) {
	// A commit that reports a failure may still have happened. recheck fires until the Store knows the table again.
	var (
		recheck <-chan time.Time
		missed  bool
	)
	for {
		var failed bool
		select {
		case <-ctx.Done():
			return
		case <-recheck:
			newest, err := w.store.newestRevision(ctx)
			if err == nil && (missed || newest != w.store.feed.head.Load()) {
				missed = true
				err = w.store.resync(ctx)
			}
			recheck, failed = nil, err != nil
			missed = missed && failed
		case first := <-w.queue:
			batch := w.gather(first)
			var committed []*write
			committed, failed = w.commitAll(ctx, w.store.Tracker.admit(batch), commit, isRowError)
			if len(committed) > 0 && !w.store.feed.publish(committed) {
				missed = true
			}
			for _, pending := range batch {
				close(pending.done)
			}
		}
		if recheck == nil && (failed || missed) {
			recheck = time.After(retryDelay)
		}
	}
}

// commitAll commits a batch, and records the result of each write. It returns the writes that got a revision.
func (w batchWriter) commitAll(
	ctx context.Context, batch []*write, commit committer, isRowError func(error) bool,
) (committed []*write, failed bool) {
	if len(batch) == 0 {
		return nil, false
	}
	err := commit(ctx, batch)
	for i, pending := range batch {
		pending.err = err
		if len(batch) > 1 && isRowError(err) {
			pending.err = commit(ctx, batch[i:i+1])
		}
		if pending.err != nil || pending.revision > 0 { // A failed condition says nothing about the storage.
			w.store.health.observeWrite(pending.err)
		}
		if pending.err == nil && pending.revision > 0 {
			w.store.Tracker.record(pending)
			committed = append(committed, pending)
		}
	}
	return committed, err != nil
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
		ttl:      toDeadline(ttl, time.Now()),
		value:    value,
		done:     make(chan struct{}),
	}
	if err := q.writer.submit(ctx, pending); err != nil {
		if cause, ok := ctx.Value(causeKey{}).(*error); ok {
			*cause = err
		}
		return 0, err
	}
	if result, ok := ctx.Value(outcomeKey{}).(*outcome); ok {
		*result = pending.outcome
	}
	return pending.revision, pending.refusal
}

// submit queues a write, and waits for its outcome.
func (w batchWriter) submit(ctx context.Context, pending *write) error {
	if possible, err := w.store.computeGrowth(ctx, pending); !possible || err != nil {
		return err
	}
	select {
	case w.queue <- pending:
	case <-w.stopped:
		return sql.ErrConnDone
	case <-ctx.Done():
		return ctx.Err()
	}
	// Wait even if ctx ends, because kine has to learn the revision, and the batch is still using the value.
	<-pending.done
	return pending.err
}

// outcomeKey is the context key of an *outcome, which Insert sets.
type outcomeKey struct{}

// causeKey is the context key of an *error, in which Insert records its error. kine passes on only the error's text.
type causeKey struct{}
