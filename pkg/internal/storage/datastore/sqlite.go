package datastore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/k3s-io/kine/pkg/drivers/generic"
	"github.com/k3s-io/kine/pkg/drivers/sqlite"
	"github.com/k3s-io/kine/pkg/logstructured"
	"github.com/k3s-io/kine/pkg/logstructured/sqllog"
	"github.com/k3s-io/kine/pkg/query"
	"github.com/mattn/go-sqlite3"
)

const (
	driver = "sqlite3"
	// mode=rw never makes a file. synchronous=FULL puts each write on the disk before it is
	// acknowledged. A VACUUM would make each start as slow as the datastore is large, and kine's own
	// checkpoints hold up every write for as long as a snapshot reads.
	options = "mode=rw&_synchronous=FULL&_busy_timeout=30000&_txlock=immediate" +
		"&_stmt_cache_size=20&_kine_disable_startup_vacuum&_kine_disable_compact_wal_checkpoint"
)

// File is the path of a datastore on SQLite.
type File string

func (f File) open(ctx context.Context, s *Store, running *sync.WaitGroup, mayBeNew bool) error {
	opened, err := os.Stat(string(f))
	if errors.Is(err, os.ErrNotExist) || (err == nil && opened.Size() == 0 && !mayBeNew) {
		return ErrMissing
	} else if err != nil {
		return err
	}
	if err := f.verifyIfMarked(ctx); err != nil {
		return err
	}
	if err := f.prepare(ctx, opened.Size() == 0); err != nil {
		return err
	}
	config := kineConfig()
	config.DataSourceName, config.ConnectionPoolConfig = f.dataSource(), generic.ConnectionPoolConfig{MaxIdle: 8, MaxIdleTime: 30 * time.Second}
	_, dialect, err := sqlite.NewVariant(ctx, running, driver, config)
	if err != nil {
		return err
	}
	dialect.GetSingleSQL, dialect.GetSingleValSQL = getOne(generic.Columns, "GetSingle"), getOne(generic.WithVal, "GetSingleVal")
	writer := newOneWriter(ctx, dialect, s)
	running.Go(func() {
		writer.run(ctx, writer.commitToFile, func(err error) bool { return errors.Is(classify(err), syscall.ENOSPC) })
	})
	s.backend = logstructured.New(wholeReads{sqllog.New(rowsRecorder{writer}, running, config), func(err error) error {
		s.health.observe(err)
		return err
	}})
	s.dialect, s.db, s.check = dialect, dialect.DB, func() error {
		now, err := os.Stat(string(f))
		if errors.Is(err, os.ErrNotExist) || (err == nil && !os.SameFile(opened, now)) {
			return ErrMissing
		}
		if err = s.health.fatalError(); errors.Is(err, ErrDamaged) {
			f.markDamaged()
		}
		return err
	}
	return nil
}

// getOne is kine's query for a key's latest row, without the temporary tables that SQLite makes for kine's own.
// It takes the key, and whether a deletion counts. With no such row, it still returns the revisions.
func getOne(columns, name string) *query.Named {
	return query.New(fmt.Sprintf(`SELECT (%s), (%s), %s FROM (SELECT 1)
		LEFT JOIN kine ON id = (SELECT max(id) FROM kine WHERE name = ?) AND (deleted = 0 OR ?)`,
		generic.CurrentRevSQL, generic.CompactRevSQL, columns), query.Options{ParamCharacter: "?"}, name)
}

func (o oneWriter) commitToFile(ctx context.Context, batch []*write) error {
	ctx = context.WithoutCancel(ctx) // or the driver would start a goroutine for each statement
	tx, err := o.Generic.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it fails after a commit
	for _, one := range batch {
		if one.revision, err = tx.Insert(ctx, one.key, one.created, one.deleted, one.previous, one.ttl, one.value); err != nil {
			return err
		}
	}
	return tx.Commit()
}

func (f File) dataSource() string {
	return "file:" + (&url.URL{Path: string(f)}).EscapedPath() + "?" + options
}

func (f File) connect(ctx context.Context, use func(*sql.Conn) error) error {
	if _, err := os.Stat(string(f)); errors.Is(err, os.ErrNotExist) {
		return ErrMissing
	}
	db, err := sql.Open(driver, f.dataSource())
	if err != nil {
		return err
	}
	return once(ctx, db, use)
}

// prepare sets what the file itself remembers. It fails at once on one that kine would try for five minutes.
func (f File) prepare(ctx context.Context, isNew bool) error {
	settings := "PRAGMA journal_mode=WAL"
	if isNew {
		settings = returnsSpace + ";" + settings
	}
	return f.connect(ctx, func(conn *sql.Conn) error {
		_, err := conn.ExecContext(ctx, settings+"; SELECT count(*) FROM sqlite_schema")
		return err
	})
}

func classifySQLite(err error) error {
	failure, _ := errors.AsType[sqlite3.Error](err)
	switch {
	case failure.Code == sqlite3.ErrError && strings.Contains(err.Error(), "no such table"):
		return ErrMissing
	case failure.Code == sqlite3.ErrCorrupt, failure.Code == sqlite3.ErrNotADB:
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	case failure.Code == sqlite3.ErrFull, failure.SystemErrno == syscall.ENOSPC, failure.ExtendedCode == errLogIndexSize:
		return fmt.Errorf("%w: %w", ErrDiskFull, err)
	case failure.Code == sqlite3.ErrReadonly, failure.Code == sqlite3.ErrIoErr:
		return fmt.Errorf("%w: %w", ErrDiskFailed, err)
	}
	return err
}

// IsBusy reports whether an operation failed only because another connection holds a lock on the file.
func IsBusy(err error) bool {
	failure, _ := errors.AsType[sqlite3.Error](err)
	return failure.Code == sqlite3.ErrBusy || failure.Code == sqlite3.ErrLocked
}

// errLogIndexSize is SQLITE_IOERR_SHMSIZE: the index of the write-ahead log could not grow.
var errLogIndexSize = sqlite3.ErrIoErr.Extend(19)
