package datastore

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/k3s-io/kine/pkg/drivers/generic"
	"github.com/k3s-io/kine/pkg/server"
)

const (
	// compactBatchSize is how many revisions are compacted in one transaction, during which writes wait.
	compactBatchSize = 100
	// stepDelay lets waiting writes run between two steps of maintenance, because SQLite has no queue for its lock.
	stepDelay = 10 * time.Millisecond

	// dropPreviousValues is for the rows that stay. Each holds the value that it has replaced, so an object that has
	// shrunk would keep its former size on the disk, and count for nothing. Other rows are not worth rewriting.
	dropPreviousValues = `UPDATE kine SET old_value = NULL
		WHERE id >= $1 AND id < $2 AND length(old_value) > coalesce(length(value), 0) + $3`
)

// compactor drops a datastore's history.
type compactor struct {
	dialect *generic.Generic
	// createMu keeps compaction apart from every Create. If a key's tombstone is dropped between the two statements
	// of a Create, kine acknowledges the Create without having written it.
	createMu sync.RWMutex
	// revision is the revision up to which history may have been dropped. It is set before any row is.
	revision atomic.Int64
}

// compact drops the history up to target. It replaces kine's own compaction, which exits the process if a commit fails,
// as on a full disk.
func (c *compactor) compact(ctx context.Context, target int64, delay time.Duration) error {
	for ; ; time.Sleep(delay) {
		if more, err := c.compactBatch(ctx, target); !more || err != nil {
			return err
		}
	}
}

func (c *compactor) compactBatch(ctx context.Context, target int64) (more bool, err error) {
	c.createMu.Lock()
	defer c.createMu.Unlock()
	tx, err := c.dialect.DB.BeginTx(ctx, nil)
	if err != nil {
		return false, err
	}
	defer tx.Rollback() //nolint:errcheck // it fails after a commit
	var compacted int64
	err = tx.QueryRowContext(ctx, c.dialect.CompactRevSQL.Query).Scan(&compacted)
	if err != nil || compacted >= target {
		return false, err
	}
	next := min(compacted+compactBatchSize, target)
	c.revision.Store(max(next, c.revision.Load()))
	// A watch may still start at next, so that row keeps its tombstone and its previous value until the next batch.
	if _, err := tx.ExecContext(ctx, c.dialect.CompactSQL.Query, compacted, next, compacted-1, next-1); err != nil {
		return false, err
	}
	if _, err := tx.ExecContext(ctx, dropPreviousValues, compacted, next, objectOverhead); err != nil {
		return false, err
	}
	if _, err := tx.ExecContext(ctx, c.dialect.UpdateCompactSQL.Query, next); err != nil {
		return false, err
	}
	return next < target, tx.Commit()
}

// checkCompacted returns an error if a read at a revision, which has just ended, may have missed a row.
func (c *compactor) checkCompacted(revision int64) error {
	if revision < c.revision.Load() {
		return server.ErrCompacted
	}
	return nil
}
