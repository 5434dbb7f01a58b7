package datastore

import (
	"context"
	"database/sql"
	"errors"
)

const (
	// compactKey is the row in which kine records how far it has compacted. kine's own keys do not start with a slash.
	compactKey = "compact_rev_key"
	// fromLiveRows selects the newest row of each key that exists.
	fromLiveRows = ` FROM kine
		WHERE id IN (SELECT max(id) FROM kine GROUP BY name) AND deleted = 0 AND substr(name, 1, 1) = '/'`
)

// withConn calls use with one connection of db, and then closes db.
func withConn(ctx context.Context, db *sql.DB, use func(*sql.Conn) error) error {
	defer db.Close()
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return use(conn)
}

// exec runs statements on a new connection to source.
func exec(ctx context.Context, source Source, statements string) error {
	return source.connect(ctx, func(conn *sql.Conn) error {
		_, err := conn.ExecContext(ctx, statements)
		return err
	})
}

// scan runs a query on a new connection to source. A single statement reads a consistent view, and blocks no writer in
// any process.
func scan(ctx context.Context, source Source, query string, each func(*sql.Rows) error, args ...any) error {
	return classify(source.connect(ctx, func(conn *sql.Conn) error { return eachRow(ctx, conn, query, each, args...) }))
}

type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

func eachRow(ctx context.Context, db querier, query string, each func(*sql.Rows) error, args ...any) error {
	// With a cancellable context, the driver would start a goroutine for each row.
	rows, err := db.QueryContext(context.WithoutCancel(ctx), query, args...)
	if err != nil {
		return err
	}
	return drain(ctx, rows, each)
}

// drain calls each for every row, and closes the rows.
func drain(ctx context.Context, rows *sql.Rows, each func(*sql.Rows) error) error {
	defer rows.Close()
	for rows.Next() {
		if err := errors.Join(ctx.Err(), each(rows)); err != nil {
			return err
		}
	}
	return rows.Err()
}

// query is eachRow on kine's connections. Its error is safe to show to the sandbox.
func (s *Store) query(ctx context.Context, query string, each func(*sql.Rows) error, args ...any) error {
	if _, isFile := s.source.(File); isFile {
		return s.log.mapError(eachRow(ctx, s.dialect.DB, query, each, args...))
	}
	rows, err := s.dialect.DB.QueryContext(ctx, query, args...) // A server may never answer.
	if err == nil {
		err = drain(ctx, rows, each)
	}
	return s.log.mapError(err)
}

// newestRevision reads the last revision from the table. It can be ahead of the feed while a commit returns.
func (s *Store) newestRevision(ctx context.Context) (revision int64, err error) {
	err = s.query(ctx, "SELECT coalesce(max(id), 0) FROM kine", func(rows *sql.Rows) error {
		return rows.Scan(&revision)
	})
	return revision, err
}

// bounds returns a range's keys in the form that the database can compare.
func (s *Store) bounds(r keyRange) (start, end string) {
	return s.dialect.TranslateStartKey(r.start), s.dialect.TranslateStartKey(r.end)
}

func discardRow(*sql.Rows) error { return nil }

// selectRevisions is the query for eachRevision.
const selectRevisions = "SELECT id, name" + fromLiveRows + " ORDER BY id"

// eachRevision returns a row function for selectRevisions, which calls each for the keys that match.
func eachRevision(match func(key string) bool, each func(revision int64)) func(*sql.Rows) error {
	return func(rows *sql.Rows) error {
		var (
			revision int64
			key      string
		)
		err := rows.Scan(&revision, &key)
		if match(key) {
			each(revision)
		}
		return err
	}
}
