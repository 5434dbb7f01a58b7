package datastore

import (
	"context"
	"database/sql"

	"github.com/k3s-io/kine/pkg/logstructured/sqllog"
	"github.com/k3s-io/kine/pkg/server"
)

// checkedLog fails a read that breaks off halfway, on a lost connection or a damaged page. kine does not check for
// that, and would return a partial result as if it were complete.
type checkedLog struct {
	*sqllog.SQLLog
	// mapError is called with the error of each read, or nil, and returns the error to pass on to kine.
	mapError func(error) error
}

// rowsKey is the context key of a **sql.Rows, in which rowsRecorder records the rows of a read.
type rowsKey struct{}

type readFunc func(context.Context) (server.EventBatch, error)

func (l checkedLog) checkRows(ctx context.Context, read readFunc) (server.EventBatch, error) {
	var rows *sql.Rows
	batch, err := read(context.WithValue(ctx, rowsKey{}, &rows))
	if rows != nil && rows.Err() != nil {
		return server.EventBatch{}, l.mapError(rows.Err())
	}
	return batch, l.mapError(err)
}

func (l checkedLog) List(
	ctx context.Context, key, end string, limit, revision int64, includeDeletes, keysOnly bool,
) (server.EventBatch, error) {
	return l.checkRows(ctx, func(ctx context.Context) (server.EventBatch, error) {
		return l.SQLLog.List(ctx, key, end, limit, revision, includeDeletes, keysOnly)
	})
}

// rowsRecorder is a dialect that lets checkedLog see the rows of its reads.
type rowsRecorder struct{ batchWriter }

func recordRows(ctx context.Context) func(*sql.Rows, error) (*sql.Rows, error) {
	return func(rows *sql.Rows, err error) (*sql.Rows, error) {
		if recorded, ok := ctx.Value(rowsKey{}).(**sql.Rows); ok {
			*recorded = rows
		}
		return rows, err
	}
}

func (r rowsRecorder) ListCurrent(
	ctx context.Context, key, end string, limit int64, includeDeleted, keysOnly bool,
) (*sql.Rows, error) {
	return recordRows(ctx)(r.Generic.ListCurrent(ctx, key, end, limit, includeDeleted, keysOnly))
}

func (r rowsRecorder) List(
	ctx context.Context, key, end string, limit, revision int64, includeDeleted, keysOnly bool,
) (*sql.Rows, error) {
	return recordRows(ctx)(r.Generic.List(ctx, key, end, limit, revision, includeDeleted, keysOnly))
}
