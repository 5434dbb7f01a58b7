package datastore

import (
	"context"
	"database/sql"

	"github.com/k3s-io/kine/pkg/logstructured/sqllog"
	"github.com/k3s-io/kine/pkg/query"
	"github.com/k3s-io/kine/pkg/server"
)

// wholeReads fails a read that breaks off halfway, on a lost connection or a damaged page. kine would return the rows
// so far as all.
type wholeReads struct {
	*sqllog.SQLLog
	// mapError is given the error of each read, or nil, and returns what kine is to get.
	mapError func(error) error
}

type rowsKey struct{}

type readFunc func(context.Context) (server.EventBatch, error)

func (w wholeReads) whole(ctx context.Context, read readFunc) (server.EventBatch, error) {
	var rows *sql.Rows
	batch, err := read(context.WithValue(ctx, rowsKey{}, &rows))
	if rows != nil && rows.Err() != nil {
		return server.EventBatch{}, w.mapError(rows.Err())
	}
	return batch, w.mapError(err)
}

func (w wholeReads) List(ctx context.Context, key, end string, limit, revision int64, includeDeletes, keysOnly bool) (server.EventBatch, error) {
	return w.whole(ctx, func(ctx context.Context) (server.EventBatch, error) {
		return w.SQLLog.List(ctx, key, end, limit, revision, includeDeletes, keysOnly)
	})
}

func (w wholeReads) After(ctx context.Context, key, end string, revision, limit int64) (server.EventBatch, error) {
	return w.whole(ctx, func(ctx context.Context) (server.EventBatch, error) {
		return w.SQLLog.After(ctx, key, end, revision, limit)
	})
}

// CurrentRevision's error can be the reason for which a watch ends, which no interceptor sees.
func (w wholeReads) CurrentRevision(ctx context.Context) (int64, error) {
	revision, err := w.SQLLog.CurrentRevision(ctx)
	return revision, w.mapError(err)
}

// rowsRecorder is a dialect that shows wholeReads the rows of its reads.
type rowsRecorder struct{ oneWriter }

func recordRows(ctx context.Context) func(*sql.Rows, error) (*sql.Rows, error) {
	return func(rows *sql.Rows, err error) (*sql.Rows, error) {
		if recorded, ok := ctx.Value(rowsKey{}).(**sql.Rows); ok {
			*recorded = rows
		}
		return rows, err
	}
}

func (r rowsRecorder) ListCurrent(ctx context.Context, key, end string, limit int64, includeDeleted, keysOnly bool) (*sql.Rows, error) {
	return recordRows(ctx)(r.Generic.ListCurrent(ctx, key, end, limit, includeDeleted, keysOnly))
}

func (r rowsRecorder) List(ctx context.Context, key, end string, limit, revision int64, includeDeleted, keysOnly bool) (*sql.Rows, error) {
	return recordRows(ctx)(r.Generic.List(ctx, key, end, limit, revision, includeDeleted, keysOnly))
}

func (r rowsRecorder) After(ctx context.Context, key, end string, revision, limit int64) (*sql.Rows, error) {
	return recordRows(ctx)(r.Generic.After(ctx, key, end, revision, limit))
}

// remote is the dialect for a server that can go away.
type remote struct{ rowsRecorder }

// PrepareAfter leaves that to pgx. kine would lose a connection of its pool each time that it fails.
func (remote) PrepareAfter(context.Context, int64) (*query.Stmt, error) { return &query.Stmt{}, nil }

func (r remote) QueryAfter(ctx context.Context, _ *query.Stmt, revision int64) (*sql.Rows, error) {
	return r.Generic.After(ctx, "", "", revision, 0)
}
