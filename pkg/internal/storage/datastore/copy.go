package datastore

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"time"
)

const (
	// compactKey is kine's row for how far it has compacted. None of its own rows starts with a slash.
	compactKey = "compact_rev_key"
	// existing selects the newest row of each key that exists, and current does so in the order of their writes.
	existing = "FROM kine WHERE id IN (SELECT max(id) FROM kine GROUP BY name) AND deleted = 0 AND substr(name, 1, 1) = '/'"
	current  = existing + " ORDER BY id"
)

// scan runs one statement, which sees one moment and holds up no writer, in this process or another.
func scan(ctx context.Context, source Source, query string, each func(*sql.Rows) error, args ...any) error {
	return classify(source.connect(ctx, func(conn *sql.Conn) error { return eachRow(ctx, conn, query, each, args...) }))
}

// once calls use with a connection, and closes db.
func once(ctx context.Context, db *sql.DB, use func(*sql.Conn) error) error {
	defer db.Close()
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return use(conn)
}

type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

func eachRow(ctx context.Context, db querier, query string, each func(*sql.Rows) error, args ...any) error {
	// With a context that can end, the driver would start a goroutine for each row.
	rows, err := db.QueryContext(context.WithoutCancel(ctx), query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := errors.Join(ctx.Err(), each(rows)); err != nil {
			return err
		}
	}
	return rows.Err()
}

// Read calls each with every entry of a datastore, as they all were at one moment. A Value is
// good only during its call.
func Read(ctx context.Context, source Source, each func(Entry) error) error {
	return scan(ctx, source, "SELECT name, lease, value "+current, func(rows *sql.Rows) error {
		var (
			entry Entry
			value sql.RawBytes
		)
		if err := rows.Scan(&entry.Key, &entry.TTL, &value); err != nil {
			return err
		}
		entry.Value = value
		return each(entry)
	})
}

// Get returns a key's value in a datastore, or nil.
func Get(ctx context.Context, source Source, key string) (value []byte, err error) {
	const newest = "SELECT value FROM kine WHERE id = (SELECT max(id) FROM kine WHERE name = $1) AND deleted = 0"
	err = scan(ctx, source, newest, func(rows *sql.Rows) error { return rows.Scan(&value) }, key)
	return value, err
}

// Fingerprint changes with each write to a key that counts. It reads no value.
func Fingerprint(ctx context.Context, source Source, counts func(key string) bool) (string, error) {
	sum := sha256.New()
	err := scan(ctx, source, "SELECT id, name "+current, func(rows *sql.Rows) error {
		var (
			revision int64
			key      string
		)
		err := rows.Scan(&revision, &key)
		if counts(key) {
			fmt.Fprintln(sum, revision)
		}
		return err
	})
	return fmt.Sprintf("%.16x", sum.Sum(nil)), err
}

// Replace gives a datastore the entries that fill puts, beside those of its own that stay. It is
// one transaction. Nothing may have the datastore open, which may be an empty file.
//
// Every entry gets a new revision, and all earlier ones count as compacted, so each watcher has to list
// again. The revisions go on from the clock's microseconds, and so also pass those of a datastore that is lost.
func Replace(ctx context.Context, source Source, stays func(key string) bool, fill func(put func(Entry) error) error) error {
	open, cancel := context.WithCancel(ctx)
	store, err := create(open, cancel, source, true)
	if err != nil {
		return err
	}
	store.Close()
	return classify(source.connect(ctx, func(conn *sql.Conn) error {
		tx, err := conn.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer tx.Rollback() //nolint:errcheck // it fails after a commit
		if err := replace(ctx, tx, stays, fill); err != nil {
			return err
		}
		return tx.Commit()
	}))
}

func replace(ctx context.Context, tx *sql.Tx, stays func(key string) bool, fill func(put func(Entry) error) error) error {
	var last int64
	if err := tx.QueryRowContext(ctx, "SELECT coalesce(max(id), 0) FROM kine").Scan(&last); err != nil {
		return err
	}
	var staying []int64
	if err := eachRow(ctx, tx, "SELECT id, name "+current, func(rows *sql.Rows) error {
		var (
			id  int64
			key string
		)
		err := rows.Scan(&id, &key)
		if stays(key) {
			staying = append(staying, id)
		}
		return err
	}); err != nil {
		return err
	}
	revision := max(last, time.Now().UnixMicro())
	for _, id := range staying {
		revision++
		if _, err := tx.ExecContext(ctx, "UPDATE kine SET id = $1 WHERE id = $2", revision, id); err != nil {
			return err
		}
	}
	if _, err := tx.ExecContext(ctx, "DELETE FROM kine WHERE id <= $1", last); err != nil {
		return err
	} else if _, err := tx.ExecContext(ctx, "UPDATE kine SET created = 1, create_revision = 0, prev_revision = 0, old_value = NULL"); err != nil {
		return err
	}
	insert, err := tx.PrepareContext(ctx, "INSERT INTO kine (id, name, created, deleted, create_revision, prev_revision, lease, value) VALUES ($1, $2, 1, 0, 0, $3, $4, $5)")
	if err != nil {
		return err
	}
	defer insert.Close()
	add := func(e Entry, previous int64) error {
		revision++
		_, err := insert.ExecContext(context.WithoutCancel(ctx), revision, e.Key, previous, e.TTL, e.Value)
		return err
	}
	if err := fill(func(e Entry) error { return add(e, 0) }); err != nil {
		return err
	}
	return add(Entry{Key: compactKey, Value: []byte{}}, revision)
}
