package datastore

import (
	"context"
	"database/sql"

	"github.com/k3s-io/kine/pkg/logstructured/sqllog"
	"github.com/k3s-io/kine/pkg/query"
	"github.com/k3s-io/kine/pkg/server"
)

// wholeReads fails a read whose connection is lost halfway. kine would return the rows so far as all.
type wholeReads struct{ *sqllog.SQLLog }

type rowsKey struct{}

func whole(ctx context.Context, read func(context.Context) (server.EventBatch, error)) (server.EventBatch, error) {
	var rows *sql.Rows
	batch, err := read(context.WithValue(ctx, rowsKey{}, &rows))
	if rows != nil && rows.Err() != nil {
		return server.EventBatch{}, discreet(rows.Err())
	}
	return batch, discreet(err)
}

func (w wholeReads) List(ctx context.Context, key, end string, limit, revision int64, includeDeletes, keysOnly bool) (server.EventBatch, error) {
	return whole(ctx, func(ctx context.Context) (server.EventBatch, error) {
		return w.SQLLog.List(ctx, key, end, limit, revision, includeDeletes, keysOnly)
	})
}

func (w wholeReads) After(ctx context.Context, key, end string, revision, limit int64) (server.EventBatch, error) {
	return whole(ctx, func(ctx context.Context) (server.EventBatch, error) {
		return w.SQLLog.After(ctx, key, end, revision, limit)
	})
}

// CurrentRevision's error can be the reason for which a watch ends, which no interceptor sees.
func (w wholeReads) CurrentRevision(ctx context.Context) (int64, error) {
	revision, err := w.SQLLog.CurrentRevision(ctx)
	return revision, discreet(err)
}

// remote is the dialect for a server that can go away. It shows wholeReads the rows of its reads.
type remote struct{ oneWriter }

func noting(ctx context.Context) func(*sql.Rows, error) (*sql.Rows, error) {
	return func(rows *sql.Rows, err error) (*sql.Rows, error) {
		if noted, ok := ctx.Value(rowsKey{}).(**sql.Rows); ok {
			*noted = rows
		}
		return rows, err
	}
}

func (r remote) ListCurrent(ctx context.Context, key, end string, limit int64, includeDeleted, keysOnly bool) (*sql.Rows, error) {
	return noting(ctx)(r.Generic.ListCurrent(ctx, key, end, limit, includeDeleted, keysOnly))
}

func (r remote) List(ctx context.Context, key, end string, limit, revision int64, includeDeleted, keysOnly bool) (*sql.Rows, error) {
	return noting(ctx)(r.Generic.List(ctx, key, end, limit, revision, includeDeleted, keysOnly))
}

func (r remote) After(ctx context.Context, key, end string, revision, limit int64) (*sql.Rows, error) {
	return noting(ctx)(r.Generic.After(ctx, key, end, revision, limit))
}

// PrepareAfter leaves that to pgx. kine would lose a connection of its pool each time that it fails.
func (remote) PrepareAfter(context.Context, int64) (*query.Stmt, error) { return &query.Stmt{}, nil }

func (r remote) QueryAfter(ctx context.Context, _ *query.Stmt, revision int64) (*sql.Rows, error) {
	return r.Generic.After(ctx, "", "", revision, 0)
}
