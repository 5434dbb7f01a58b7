package datastore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/k3s-io/kine/pkg/drivers/generic"
	"github.com/k3s-io/kine/pkg/drivers/sqlite"
	"github.com/k3s-io/kine/pkg/logstructured/sqllog"
	"github.com/k3s-io/kine/pkg/query"
	"github.com/mattn/go-sqlite3"
)

const (
	sqliteDriver = "sqlite3"
	// mode=rw never creates a file. synchronous=FULL puts each write on the disk before it is acknowledged. kine's
	// VACUUM at startup would take time in proportion to the datastore's size, and its checkpoints would block all
	// writes while a snapshot is being read.
	sqliteOptions = "mode=rw&_synchronous=FULL&_busy_timeout=30000&_txlock=immediate" +
		"&_stmt_cache_size=20&_kine_disable_startup_vacuum&_kine_disable_compact_wal_checkpoint"
)

// File is the Source for SQLite. Its value is the path of the database file.
type File string

func (f File) open(ctx context.Context, s *Store, mayBeNew bool) error {
	info, err := f.stat(mayBeNew)
	if err != nil {
		return err
	}
	if err := f.verifyIfMarked(ctx); err != nil {
		return err
	}
	if err := f.prepare(ctx, info.Size() == 0); err != nil {
		return err
	}

	config := kineConfig()
	config.DataSourceName = f.dataSource()
	config.ConnectionPoolConfig = generic.ConnectionPoolConfig{MaxIdle: 8, MaxIdleTime: 30 * time.Second}
	if _, s.dialect, err = sqlite.NewVariant(ctx, &s.running, sqliteDriver, config); err != nil {
		return err
	}
	s.dialect.GetSingleSQL = selectLatest(generic.Columns, "GetSingle")
	s.dialect.GetSingleValSQL = selectLatest(generic.WithVal, "GetSingleVal")

	writer := newBatchWriter(ctx, s)
	isDiskFull := func(err error) bool { return errors.Is(classify(err), syscall.ENOSPC) }
	s.running.Go(func() { writer.run(ctx, writer.commitToSQLite, isDiskFull) })

	s.log = checkedLog{sqllog.New(rowsRecorder{writer}, &s.running, config), func(err error) error {
		s.health.observe(err)
		return err
	}}
	s.check = func() error { return f.check(info, s.health.fatalError()) }
	return nil
}

// stat returns ErrMissing if the file does not exist, or is empty when it may not be.
func (f File) stat(mayBeEmpty bool) (os.FileInfo, error) {
	info, err := os.Stat(string(f))
	if errors.Is(err, os.ErrNotExist) || (err == nil && info.Size() == 0 && !mayBeEmpty) {
		return nil, ErrMissing
	}
	return info, err
}

// check returns ErrMissing if the file is no longer the one that was opened, and otherwise the Store's fatal error.
func (f File) check(opened os.FileInfo, fatal error) error {
	current, err := f.stat(true)
	if errors.Is(err, ErrMissing) || (err == nil && !os.SameFile(opened, current)) {
		return ErrMissing
	}
	if errors.Is(fatal, ErrDamaged) {
		f.markDamaged()
	}
	return fatal
}

// selectLatest replaces kine's query for a key's latest row, for which SQLite builds temporary tables. Its arguments
// are the key, and whether a tombstone counts. If there is no such row, it still returns the revisions.
func selectLatest(columns, name string) *query.Named {
	return query.New(fmt.Sprintf(`SELECT (%s), (%s), %s FROM (SELECT 1)
		LEFT JOIN kine ON id = (SELECT max(id) FROM kine WHERE name = ?) AND (deleted = 0 OR ?)`,
		generic.CurrentRevSQL, generic.CompactRevSQL, columns), query.Options{ParamCharacter: "?"}, name)
}

func (w batchWriter) commitToSQLite(ctx context.Context, batch []*write) error {
	ctx = context.WithoutCancel(ctx) // Otherwise the driver would start a goroutine for each statement.
	tx, err := w.Generic.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it fails after a commit
	for _, row := range batch {
		row.revision, err = tx.Insert(ctx, row.key, row.created, row.deleted, row.previous, row.ttl, row.value)
		if err != nil {
			return err
		}
	}
	return tx.Commit()
}

func (f File) dataSource() string {
	return "file:" + (&url.URL{Path: string(f)}).EscapedPath() + "?" + sqliteOptions
}

func (f File) connect(ctx context.Context, use func(*sql.Conn) error) error {
	if _, err := os.Stat(string(f)); errors.Is(err, os.ErrNotExist) {
		return ErrMissing
	}
	db, err := sql.Open(sqliteDriver, f.dataSource())
	if err != nil {
		return err
	}
	return withConn(ctx, db, use)
}

// prepare applies the settings that are stored in the file. It also reads the schema, so that it fails at once on a
// file that kine would retry for five minutes.
func (f File) prepare(ctx context.Context, isNew bool) error {
	statements := "PRAGMA journal_mode=WAL; SELECT count(*) FROM sqlite_schema"
	if isNew {
		statements = enableIncrementalVacuum + statements
	}
	return exec(ctx, f, statements)
}

func classifySQLite(err error) error {
	sqliteErr, _ := errors.AsType[sqlite3.Error](err)
	switch {
	case sqliteErr.Code == sqlite3.ErrError && strings.Contains(err.Error(), "no such table"):
		return ErrMissing
	case sqliteErr.Code == sqlite3.ErrCorrupt, sqliteErr.Code == sqlite3.ErrNotADB:
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	case sqliteErr.Code == sqlite3.ErrFull, sqliteErr.SystemErrno == syscall.ENOSPC,
		sqliteErr.ExtendedCode == errShmSize:
		return fmt.Errorf("%w: %w", ErrDiskFull, err)
	case sqliteErr.Code == sqlite3.ErrReadonly, sqliteErr.Code == sqlite3.ErrIoErr:
		return fmt.Errorf("%w: %w", ErrDiskFailed, err)
	}
	return err
}

// IsBusy reports whether an operation failed only because another connection holds a lock on the file.
func IsBusy(err error) bool {
	sqliteErr, _ := errors.AsType[sqlite3.Error](err)
	return sqliteErr.Code == sqlite3.ErrBusy || sqliteErr.Code == sqlite3.ErrLocked
}

// errShmSize is SQLITE_IOERR_SHMSIZE: the index of the write-ahead log could not grow.
var errShmSize = sqlite3.ErrIoErr.Extend(19)
