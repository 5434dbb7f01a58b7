// Package datastore runs kine, as a library, over a cluster's SQLite file.
package datastore

import (
	"context"
	"crypto/tls"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/url"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/k3s-io/kine/pkg/drivers"
	"github.com/k3s-io/kine/pkg/drivers/generic"
	"github.com/k3s-io/kine/pkg/drivers/sqlite"
	"github.com/k3s-io/kine/pkg/server"
	"github.com/mattn/go-sqlite3"
	"github.com/sirupsen/logrus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
)

var (
	// ErrMissing means that the datastore is not there, or no longer the one that was opened.
	ErrMissing = errors.New("the datastore is missing")
	// ErrDamaged means that SQLite cannot read it.
	ErrDamaged = errors.New("the datastore is damaged")
)

const (
	driver = "sqlite3"
	// mode=rw never makes a file. synchronous=FULL puts each write on the disk before it is
	// acknowledged. A VACUUM would make each start as slow as the datastore is large, and kine's own
	// checkpoints hold up every write for as long as a snapshot reads.
	options = "mode=rw&_synchronous=FULL&_busy_timeout=30000&_txlock=immediate" +
		"&_stmt_cache_size=20&_kine_disable_startup_vacuum&_kine_disable_compact_wal_checkpoint"

	// These are kine's and etcd's own defaults, which the library does not apply.
	etcdVersion      = "3.6.11"
	progressInterval = 5 * time.Second
	maxRequestBytes  = 2 << 20
)

// LogTo sends kine's warnings to w, for the whole process.
func LogTo(w io.Writer) { logrus.SetOutput(w) }

// Store is an open datastore.
type Store struct {
	path    string
	file    os.FileInfo
	backend server.Backend
	// dialect and db are kine's own.
	dialect server.Dialect
	db      *sql.DB
	stop    func()
}

// Open opens the datastore at path, which must exist. Only with mayBeNew may it be empty.
func Open(ctx context.Context, path string, mayBeNew bool) (*Store, error) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	s, err := create(ctx, cancel, path, mayBeNew)
	if err != nil {
		return nil, err
	} else if err := s.backend.Start(ctx); err != nil {
		s.Close()
		return nil, fmt.Errorf("open the datastore: %w", classify(err))
	}
	return s, nil
}

// create gives the file kine's schema, and starts none of kine's own work. cancel ends ctx.
func create(ctx context.Context, cancel func(), path string, mayBeNew bool) (_ *Store, err error) {
	var running sync.WaitGroup
	s := &Store{path: path, stop: func() { cancel(); running.Wait() }}
	if s.file, err = stat(path, mayBeNew); err != nil {
		s.Close()
		return nil, err
	}
	logrus.SetLevel(logrus.WarnLevel)
	var dialect *generic.Generic
	if err = prepare(ctx, path, s.file.Size() == 0); err == nil {
		s.backend, dialect, err = sqlite.NewVariant(ctx, &running, driver, &drivers.Config{
			DataSourceName:       dataSource(path),
			ConnectionPoolConfig: generic.ConnectionPoolConfig{MaxIdle: 8, MaxIdleTime: 30 * time.Second},
			PollInterval:         time.Second,
			PollBatchSize:        500,
			CompactBatchSize:     compactStep, // it has no CompactInterval, and refuses to start without this
		})
	}
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("open the datastore: %w", classify(err))
	}
	s.dialect, s.db = dialect, dialect.DB
	return s, nil
}

func stat(path string, mayBeNew bool) (os.FileInfo, error) {
	file, err := os.Stat(path)
	if errors.Is(err, os.ErrNotExist) || (err == nil && file.Size() == 0 && !mayBeNew) {
		return nil, ErrMissing
	}
	return file, err
}

func dataSource(path string) string {
	return "file:" + (&url.URL{Path: path}).EscapedPath() + "?" + options
}

// connect calls use with a connection that is not kine's.
func connect(ctx context.Context, path string, use func(*sql.Conn) error) error {
	db, err := sql.Open(driver, dataSource(path))
	if err != nil {
		return err
	}
	defer db.Close()
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return use(conn)
}

// prepare sets what the file itself remembers. It fails at once on one that kine would try for five minutes.
func prepare(ctx context.Context, path string, isNew bool) error {
	settings := "PRAGMA journal_mode=WAL"
	if isNew {
		settings = returnsSpace + ";" + settings
	}
	return connect(ctx, path, func(conn *sql.Conn) error {
		_, err := conn.ExecContext(ctx, settings+"; SELECT count(*) FROM sqlite_schema")
		return err
	})
}

// classify gives SQLite's errors the types that callers look for.
func classify(err error) error {
	failure, _ := errors.AsType[sqlite3.Error](err)
	switch {
	case failure.Code == sqlite3.ErrCorrupt, failure.Code == sqlite3.ErrNotADB:
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	case failure.Code == sqlite3.ErrFull, failure.SystemErrno == syscall.ENOSPC, failure.ExtendedCode == errLogIndexSize:
		return fmt.Errorf("%w: %w", syscall.ENOSPC, err)
	}
	return err
}

// errLogIndexSize is SQLITE_IOERR_SHMSIZE: the index of the write-ahead log could not grow.
var errLogIndexSize = sqlite3.ErrIoErr.Extend(19)

// Close closes the datastore.
func (s *Store) Close() { s.stop() }

// Check returns ErrMissing if the file has been removed or replaced. SQLite would go on writing to it.
func (s *Store) Check() error {
	now, err := os.Stat(s.path)
	if errors.Is(err, os.ErrNotExist) || (err == nil && !os.SameFile(s.file, now)) {
		return ErrMissing
	}
	return nil
}

// Serve serves etcd's API on l, until stop is called.
func (s *Store) Serve(l net.Listener, config *tls.Config) (stop func()) {
	rpc := grpc.NewServer(
		grpc.Creds(credentials.NewTLS(config)),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		grpc.MaxConcurrentStreams(math.MaxUint32),
		grpc.MaxRecvMsgSize(maxRequestBytes),
		grpc.MaxSendMsgSize(math.MaxInt32),
		// The apiserver keeps a connection for each resource, and nearly all of them are idle.
		grpc.ReadBufferSize(0),
		grpc.WaitForHandlers(true),
	)
	server.New(stepwise{s.backend, s}, "https", progressInterval, etcdVersion).Register(rpc)
	go func() { _ = rpc.Serve(l) }() // it ends when l is closed
	return rpc.Stop
}

// Entry is a key and its value.
type Entry struct {
	Key   string
	Value []byte
	// TTL, unless it is zero, is after how many seconds the entry goes. List leaves it out.
	TTL int64
}

// List returns the entries whose keys start with prefix, which ends in a slash.
func (s *Store) List(ctx context.Context, prefix string) ([]Entry, error) {
	end := prefix[:len(prefix)-1] + string('/'+1)
	_, found, err := s.backend.List(ctx, prefix, end, 0, 0, false)
	if err != nil {
		return nil, fmt.Errorf("list %s: %w", prefix, err)
	}
	entries := make([]Entry, len(found))
	for i, kv := range found {
		entries[i] = Entry{Key: kv.Key, Value: kv.Value}
	}
	return entries, nil
}

// Delete deletes a key, if it exists. Watchers see that like any other deletion.
func (s *Store) Delete(ctx context.Context, key string) error {
	return s.DeleteIf(ctx, key, func([]byte) bool { return true })
}

// DeleteIf is Delete, for a key whose value is doomed.
func (s *Store) DeleteIf(ctx context.Context, key string, doomed func(value []byte) bool) error {
	for deleted := false; !deleted; {
		_, kv, err := s.backend.Get(ctx, key, 0, false)
		if err == nil && (kv == nil || !doomed(kv.Value)) {
			return nil
		} else if err == nil {
			_, _, deleted, err = s.backend.Delete(ctx, key, kv.ModRevision)
		}
		if err != nil {
			return fmt.Errorf("delete %s: %w", key, err)
		}
	}
	return nil
}
