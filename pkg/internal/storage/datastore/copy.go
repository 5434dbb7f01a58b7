package datastore

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"fmt"
	"time"
)

// The functions in this file work on a datastore's table directly, without kine.

// Read calls each with every entry of a consistent view of a datastore, in the order of their writes. An entry's Value
// is valid only during the call.
func Read(ctx context.Context, source Source, each func(Entry) error) error {
	return scan(ctx, source, "SELECT name, lease, value"+fromLiveRows+" ORDER BY id", func(rows *sql.Rows) error {
		var entry Entry
		if err := rows.Scan(&entry.Key, &entry.TTL, (*sql.RawBytes)(&entry.Value)); err != nil {
			return err
		}
		return each(entry)
	})
}

// Get returns a key's value in a datastore, or nil if the key does not exist.
func Get(ctx context.Context, source Source, key string) (value []byte, err error) {
	const query = "SELECT value FROM kine WHERE id = (SELECT max(id) FROM kine WHERE name = $1) AND deleted = 0"
	err = scan(ctx, source, query, func(rows *sql.Rows) error { return rows.Scan(&value) }, key)
	return value, err
}

// Fingerprint returns a digest that changes with each write to a key that matches. It reads no values.
func Fingerprint(ctx context.Context, source Source, match func(key string) bool) (string, error) {
	sum := sha256.New()
	err := scan(ctx, source, selectRevisions, eachRevision(match, func(revision int64) { fmt.Fprintln(sum, revision) }))
	return fmt.Sprintf("%.16x", sum.Sum(nil)), err
}

// Entries is an iterator that calls each with every entry. An entry's Value is valid only during the call.
type Entries = func(each func(Entry) error) error

// Replace replaces a datastore's content with entries, in one transaction. The keys for which keep is true stay. No
// Store may have the datastore open. The datastore may be an empty file.
//
// Every entry gets a new revision, and all earlier revisions count as compacted, so each watcher has to list again. The
// new revisions start at the Unix time in microseconds, so they are higher even than those of a lost datastore.
func Replace(ctx context.Context, source Source, keep func(key string) bool, entries Entries) error {
	// The Store is opened only to create the schema in an empty datastore.
	store, _, err := newStore(ctx, source, true)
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
		revision, err := clearExcept(ctx, tx, keep)
		if err != nil {
			return err
		}
		if err := insertAll(ctx, tx, revision, entries); err != nil {
			return err
		}
		return tx.Commit()
	}))
}

// clearExcept deletes all rows but the newest of each key to keep. It gives those rows new revisions, as if they had
// just been created, and returns the last revision in use.
func clearExcept(ctx context.Context, tx *sql.Tx, keep func(key string) bool) (int64, error) {
	var last int64
	if err := tx.QueryRowContext(ctx, "SELECT coalesce(max(id), 0) FROM kine").Scan(&last); err != nil {
		return 0, err
	}
	var kept []int64
	collect := eachRevision(keep, func(id int64) { kept = append(kept, id) })
	if err := eachRow(ctx, tx, selectRevisions, collect); err != nil {
		return 0, err
	}

	revision := max(last, time.Now().UnixMicro())
	for _, id := range kept {
		revision++
		if _, err := tx.ExecContext(ctx, "UPDATE kine SET id = $1 WHERE id = $2", revision, id); err != nil {
			return 0, err
		}
	}
	if _, err := tx.ExecContext(ctx, "DELETE FROM kine WHERE id <= $1", last); err != nil {
		return 0, err
	}
	_, err := tx.ExecContext(ctx,
		"UPDATE kine SET created = 1, create_revision = 0, prev_revision = 0, old_value = NULL")
	return revision, err
}

// insertAll inserts entries at the revisions after the given one, and then marks all revisions so far as compacted.
func insertAll(ctx context.Context, tx *sql.Tx, revision int64, entries Entries) error {
	insert, err := tx.PrepareContext(ctx, `INSERT INTO kine
		(id, name, created, deleted, create_revision, prev_revision, lease, value)
		VALUES ($1, $2, 1, 0, 0, $3, $4, $5)`)
	if err != nil {
		return err
	}
	defer insert.Close()
	add := func(e Entry, previous int64) error {
		revision++
		_, err := insert.ExecContext(context.WithoutCancel(ctx), revision, e.Key, previous, e.TTL, e.Value)
		return err
	}
	if err := entries(func(e Entry) error { return add(e, 0) }); err != nil {
		return err
	}
	return add(Entry{Key: compactKey, Value: []byte{}}, revision)
}
