// Package datastore runs kine, as a library, over a cluster's SQLite file or PostgreSQL database.
package datastore

import (
	"cmp"
	"context"
	"crypto/tls"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/k3s-io/kine/pkg/drivers"
	"github.com/k3s-io/kine/pkg/server"
	"github.com/sirupsen/logrus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"

	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
)

var (
	// ErrMissing means that the datastore is not there, or no longer the one that was opened.
	ErrMissing = errors.New("the datastore is missing")
	// ErrDamaged means that SQLite cannot read it.
	ErrDamaged = errors.New("the datastore is damaged")
	// ErrDiskFull means that SQLite has no room for a write. Such an error is also syscall.ENOSPC.
	ErrDiskFull = fmt.Errorf("the datastore cannot grow: %w", syscall.ENOSPC)
	// ErrDiskFailed means that the file is read-only, or that the disk has returned an error.
	ErrDiskFailed = errors.New("the datastore's disk is read-only or failing")
)

// IsUnwritable reports whether an error says that a datastore takes no writes, although it may serve reads.
func IsUnwritable(err error) bool {
	return errors.Is(err, ErrDiskFull) || errors.Is(err, ErrDiskFailed) ||
		errors.Is(err, postgres.ErrFull) || errors.Is(err, postgres.ErrReadOnly)
}

const (
	// These are kine's and etcd's own defaults, which the library does not apply.
	etcdVersion      = "3.6.11"
	progressInterval = 5 * time.Second
	maxRequestBytes  = 2 << 20
)

// Source is where a datastore is.
type Source interface {
	// open fills in a Store's backend, dialect, db and check.
	open(ctx context.Context, s *Store, running *sync.WaitGroup, mayBeNew bool) error
	// connect calls use with a connection that is not kine's.
	connect(ctx context.Context, use func(*sql.Conn) error) error
	// trim returns free space to the disk while the datastore is open, and vacuum while it is not.
	trim(ctx context.Context, db *sql.DB) error
	vacuum(ctx context.Context) error
}

// Of returns a cluster's.
func Of(dir state.ClusterDir) Source {
	if cluster, _ := dir.Load(); cluster != nil && cluster.OnPostgres() { // its keeper reports a file that cannot be read
		return database(dir)
	}
	return File(dir.DatastoreFile())
}

// Store is an open datastore.
type Store struct {
	source  Source
	backend server.Backend
	// dialect and db are kine's own.
	dialect server.Dialect
	db      *sql.DB
	check   func() error
	stop    func()
	// compacting keeps a step of that from a Create: if a key's tombstone goes between its two statements,
	// kine acknowledges it without having written it.
	compacting sync.RWMutex
	size       size
	// newest is the revision of the last acknowledged write since it was opened.
	newest atomic.Int64
	held   atomic.Pointer[hold]
	health health
}

// Open opens a datastore, which must exist. Only with mayBeNew may it be empty.
func Open(ctx context.Context, source Source, mayBeNew bool) (*Store, error) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	s, err := create(ctx, cancel, source, mayBeNew)
	if err != nil {
		return nil, err
	} else if err := s.backend.Start(ctx); err != nil {
		s.Close()
		return nil, fmt.Errorf("open the datastore: %w", s.cause(err))
	}
	// kine's first watch adds its poll to the WaitGroup. Left to kine's own goroutine, that could race with Close.
	first, end := context.WithCancel(ctx)
	defer end()
	s.backend.Watch(first, 0)
	return s, nil
}

// create gives the source kine's schema, and starts none of kine's own work. cancel ends ctx.
func create(ctx context.Context, cancel func(), source Source, mayBeNew bool) (*Store, error) {
	var running sync.WaitGroup
	s := &Store{source: source, stop: func() { cancel(); running.Wait() }, size: size{stale: make(chan struct{}, 1)}}
	logrus.SetLevel(logrus.WarnLevel)
	if err := source.open(ctx, s, &running, mayBeNew); err != nil {
		s.Close()
		return nil, fmt.Errorf("open the datastore: %w", classify(err))
	}
	return s, nil
}

// kineConfig has no CompactInterval, and kine refuses to start without a CompactBatchSize.
func kineConfig() *drivers.Config {
	return &drivers.Config{PollInterval: time.Second, PollBatchSize: 500, CompactBatchSize: compactStep}
}

// classify gives the drivers' errors the types that callers look for.
func classify(err error) error {
	if errors.Is(err, postgres.ErrMissing) && !errors.Is(err, ErrMissing) {
		return fmt.Errorf("%w: %w", ErrMissing, err)
	}
	return classifySQLite(err)
}

// cause returns the typed error behind one of kine's, which keeps only the text of some.
func (s *Store) cause(err error) error {
	s.health.observe(err)
	return cmp.Or(s.Check(), s.TakeStorageError(), classify(err))
}

// Close closes the datastore.
func (s *Store) Close() { s.stop() }

// Check returns ErrDamaged if a request has met damage, and ErrMissing if the file has been removed or replaced.
// SQLite would go on writing to it in both cases.
func (s *Store) Check() error { return s.check() }

// TakeStorageError returns why the last write was refused, or else any refused write or disk error since the previous
// call. IsUnwritable holds for the error.
func (s *Store) TakeStorageError() error { return s.health.takeStorageError() }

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
		grpc.ChainStreamInterceptor(keepProgressInOrder, s.discreetStream),
		grpc.UnaryInterceptor(s.discreetCall),
	)
	server.New(guarded{s.backend, s}, "https", progressInterval, etcdVersion).Register(rpc)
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
		return nil, fmt.Errorf("list %s: %w", prefix, s.cause(err))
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
			return fmt.Errorf("delete %s: %w", key, s.cause(err))
		}
	}
	return nil
}
