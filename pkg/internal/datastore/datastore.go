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
	"time"

	"github.com/k3s-io/kine/pkg/drivers"
	"github.com/k3s-io/kine/pkg/drivers/generic"
	"github.com/k3s-io/kine/pkg/drivers/sqlite"
	"github.com/k3s-io/kine/pkg/server"
	"github.com/sirupsen/logrus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
)

// ErrMissing means that the datastore is not there, or no longer the one that was opened.
var ErrMissing = errors.New("the datastore is missing")

const (
	driver = "sqlite3"
	// mode=rw never makes a file. synchronous=FULL puts each write on the disk before it is
	// acknowledged. A VACUUM would make each start as slow as the datastore is large.
	options = "mode=rw&_journal_mode=WAL&_synchronous=FULL&_busy_timeout=30000&_txlock=immediate" +
		"&_stmt_cache_size=20&_kine_disable_startup_vacuum"

	// These are kine's and etcd's own defaults, which the library does not apply.
	etcdVersion       = "3.6.11"
	progressInterval  = 5 * time.Second
	maxRequestBytes   = 2 << 20
	retainedRevisions = 1000
)

// LogTo sends kine's warnings to w, for the whole process.
func LogTo(w io.Writer) {
	logrus.SetOutput(w)
	logrus.SetLevel(logrus.WarnLevel)
}

// Store is an open datastore.
type Store struct {
	path    string
	file    os.FileInfo
	backend server.Backend
	stop    func()
}

// Open opens the datastore at path, which must exist. Only with mayBeNew may it be empty.
func Open(ctx context.Context, path string, mayBeNew bool) (*Store, error) {
	return open(ctx, path, mayBeNew, retainedRevisions)
}

func open(ctx context.Context, path string, mayBeNew bool, retain int64) (*Store, error) {
	file, err := os.Stat(path)
	if errors.Is(err, os.ErrNotExist) || (err == nil && file.Size() == 0 && !mayBeNew) {
		return nil, ErrMissing
	} else if err != nil {
		return nil, err
	}
	dsn := dataSource(path)
	if err := probe(ctx, dsn); err != nil {
		return nil, fmt.Errorf("open the datastore: %w", err)
	}

	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	s := &Store{path: path, file: file, stop: func() { cancel(); running.Wait() }}
	s.backend, _, err = sqlite.NewVariant(ctx, &running, driver, &drivers.Config{
		DataSourceName:       dsn,
		ConnectionPoolConfig: generic.ConnectionPoolConfig{MaxIdle: 8, MaxIdleTime: 30 * time.Second},
		PollInterval:         time.Second,
		PollBatchSize:        500,
		// With no CompactInterval, kine compacts when the apiserver asks, as etcd does.
		CompactTimeout:   5 * time.Second,
		CompactMinRetain: retain,
		CompactBatchSize: 1000,
	})
	if err == nil {
		err = s.backend.Start(ctx)
	}
	if err != nil {
		s.stop()
		return nil, fmt.Errorf("open the datastore: %w", err)
	}
	return s, nil
}

func dataSource(path string) string {
	return "file:" + (&url.URL{Path: path}).EscapedPath() + "?" + options
}

// probe fails at once on a file that kine would try for five minutes.
func probe(ctx context.Context, dsn string) error {
	db, err := sql.Open(driver, dsn)
	if err != nil {
		return err
	}
	defer db.Close()
	var tables int
	return db.QueryRowContext(ctx, "SELECT count(*) FROM sqlite_schema").Scan(&tables)
}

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
	server.New(s.backend, "https", progressInterval, etcdVersion).Register(rpc)
	go func() { _ = rpc.Serve(l) }() // it ends when l is closed
	return rpc.Stop
}

// Entry is a key and its value.
type Entry struct {
	Key   string
	Value []byte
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
		entries[i] = Entry{kv.Key, kv.Value}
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
