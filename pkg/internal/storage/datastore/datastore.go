// Package datastore runs kine, as a library, over a cluster's SQLite file or PostgreSQL database.
//
// A request from the apiserver passes through these layers, from top to bottom:
//
//	monotonicStream, rangeStream, redactor       run by gRPC interceptors
//	listServer                                   answers lists itself, in pages of bounded size
//	kine's server                                etcd's API
//	servedBackend                                rate limits, watches, held reads, and corrections of kine's revisions
//	kine's logstructured backend
//	checkedLog                                   fails reads that break off halfway
//	kine's SQLLog
//	rowsRecorder, batchWriter                    wrap kine's SQL dialect, and commit the writes that fit the quota
//
// The Store keeps no value in memory between requests. It compacts and expires keys itself, and kine's poll never runs.
//
// Read, Get, Fingerprint and Replace use the table directly, so they need no open Store.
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
	"github.com/k3s-io/kine/pkg/drivers/generic"
	"github.com/k3s-io/kine/pkg/logstructured"
	"github.com/k3s-io/kine/pkg/server"
	"github.com/sirupsen/logrus"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	grpchealth "google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"

	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
)

var (
	// ErrMissing means that the datastore does not exist, or is no longer the one that was opened.
	ErrMissing = errors.New("the datastore is missing")
	// ErrDamaged means that SQLite cannot read the datastore.
	ErrDamaged = errors.New("the datastore is damaged")
	// ErrDiskFull means that SQLite has no space for a write. It wraps syscall.ENOSPC.
	ErrDiskFull = fmt.Errorf("the datastore cannot grow: %w", syscall.ENOSPC)
	// ErrDiskFailed means that the file is read-only, or that the disk has returned an error.
	ErrDiskFailed = errors.New("the datastore's disk is read-only or failing")
)

// IsUnwritable reports whether an error says that a datastore accepts no writes, although it may serve reads.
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

// Source is the location of a datastore: a File or a PostgreSQL database.
type Source interface {
	// open sets a Store's log, dialect and check. The Store's goroutines run until ctx ends.
	open(ctx context.Context, s *Store, mayBeNew bool) error
	// connect calls use with a new connection, outside kine's pool.
	connect(ctx context.Context, use func(*sql.Conn) error) error
	// trim returns free space to the disk while the datastore is open.
	trim(ctx context.Context, db *sql.DB) error
	// vacuum returns free space to the disk while the datastore is closed.
	vacuum(ctx context.Context) error
}

// SourceFor returns the location of a cluster's datastore.
func SourceFor(dir state.ClusterDir) Source {
	cluster, _ := dir.Load() // The cluster's keeper reports a record that cannot be read.
	if cluster != nil && cluster.OnPostgres() {
		return postgresSource(dir)
	}
	return File(dir.DatastoreFile())
}

// Store is an open datastore.
type Store struct {
	Tracker *Tracker

	source  Source
	log     checkedLog
	backend server.Backend
	dialect *generic.Generic
	check   func() error

	cancel  context.CancelFunc
	closed  <-chan struct{}
	running sync.WaitGroup

	feed      feed
	compactor compactor
	lister    lister
	held      atomic.Pointer[hold]
	health    health
	// resumed is nil unless notifications are paused.
	resumed atomic.Pointer[chan struct{}]
}

// Open opens a datastore, which must exist. It may be empty only if mayBeNew is true.
func Open(ctx context.Context, source Source, mayBeNew bool) (*Store, error) {
	s, ctx, err := newStore(context.WithoutCancel(ctx), source, mayBeNew)
	if err != nil {
		return nil, err
	}
	if err := s.start(ctx); err != nil {
		s.Close()
		return nil, fmt.Errorf("open the datastore: %w", s.cause(err))
	}
	return s, nil
}

// start replaces the Start of kine's backend, which would also read every key into memory in order to expire it.
func (s *Store) start(ctx context.Context) error {
	if err := s.resync(ctx); err != nil {
		return err
	}
	if err := s.log.Start(ctx); err != nil {
		return err
	}
	// The apiserver's health check only reads this key, so a datastore that takes no writes can do without it.
	_, _ = s.backend.Create(ctx, server.HealthKey, []byte(server.HealthVal), 0)
	compacted, err := s.dialect.GetCompactRevision(ctx)
	s.compactor.revision.Store(compacted)
	return err
}

// resync reads the newest revision and the size of the objects from the table. No write may be under way.
func (s *Store) resync(ctx context.Context) error {
	head, err := s.newestRevision(ctx)
	if err != nil {
		return err
	}
	s.feed.skipTo(head)
	resources, err := s.measure(ctx)
	if err == nil {
		s.Tracker.reset(resources)
	}
	return err
}

// newStore connects to a datastore and gives it kine's schema, but does not start kine. The context that it returns
// ends when the Store is closed.
func newStore(ctx context.Context, source Source, mayBeNew bool) (*Store, context.Context, error) {
	ctx, cancel := context.WithCancel(ctx)
	s := &Store{Tracker: &Tracker{changed: make(chan struct{}, 1)}, source: source, cancel: cancel, closed: ctx.Done()}
	s.feed.advanced, s.lister = make(chan struct{}), newLister(s)
	logrus.SetLevel(logrus.WarnLevel)
	if err := source.open(ctx, s, mayBeNew); err != nil {
		s.Close()
		return nil, nil, fmt.Errorf("open the datastore: %w", classify(err))
	}
	s.backend, s.compactor.dialect = logstructured.New(s.log), s.dialect
	return s, ctx, nil
}

// kineConfig returns kine's settings. It sets no CompactInterval, which turns kine's own compaction off. kine still
// needs a CompactBatchSize to start.
func kineConfig() *drivers.Config {
	return &drivers.Config{CompactBatchSize: compactBatchSize}
}

// classify wraps the drivers' errors in this package's errors.
func classify(err error) error {
	if errors.Is(err, postgres.ErrMissing) && !errors.Is(err, ErrMissing) {
		return fmt.Errorf("%w: %w", ErrMissing, err)
	}
	return classifySQLite(err)
}

// cause returns the typed error behind an error from kine, which passes on only the text of some errors.
func (s *Store) cause(err error) error {
	s.health.observe(err)
	return cmp.Or(s.Check(), s.TakeStorageError(), classify(err))
}

// Close closes the datastore.
func (s *Store) Close() {
	s.cancel()
	s.running.Wait()
}

// Check returns ErrDamaged if a request has run into damage, and ErrMissing if the file has been removed or replaced.
// In both cases, SQLite itself would go on writing.
func (s *Store) Check() error { return s.check() }

// TakeStorageError returns the error of the last write if that was refused, or else any refused write or disk error
// since the previous call. IsUnwritable is true of the error.
func (s *Store) TakeStorageError() error { return s.health.takeStorageError() }

// Serve serves etcd's API on l, until stop is called.
func (s *Store) Serve(l net.Listener, config *tls.Config) (stop func()) {
	redactor := s.redactor()
	rpc := grpc.NewServer(
		grpc.Creds(credentials.NewTLS(config)),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{
			MinTime:             5 * time.Second,
			PermitWithoutStream: true,
		}),
		// A frozen client answers no ping.
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: math.MaxInt64}),
		grpc.MaxConcurrentStreams(math.MaxUint32),
		grpc.MaxRecvMsgSize(maxRequestBytes),
		grpc.MaxSendMsgSize(math.MaxInt32),
		// The apiserver keeps a connection for each resource, and nearly all of them are idle.
		grpc.ReadBufferSize(0),
		grpc.WaitForHandlers(true),
		grpc.ChainStreamInterceptor(monotonicProgress, passWatchRange, redactor.stream),
		grpc.UnaryInterceptor(redactor.unary),
	)
	kine := server.New(servedBackend{s.backend, s}, "https", progressInterval, etcdVersion)
	etcdserverpb.RegisterKVServer(rpc, listServer{kine, s.lister})
	etcdserverpb.RegisterWatchServer(rpc, kine)
	etcdserverpb.RegisterLeaseServer(rpc, kine)
	etcdserverpb.RegisterClusterServer(rpc, kine)
	etcdserverpb.RegisterMaintenanceServer(rpc, kine)
	healthpb.RegisterHealthServer(rpc, grpchealth.NewServer())
	go func() { _ = rpc.Serve(l) }() // Serve returns when l is closed.
	return rpc.Stop
}
