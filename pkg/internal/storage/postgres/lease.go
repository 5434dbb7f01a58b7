package postgres

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/state"
)

const (
	// LeaseDuration is how long a keeper may serve after the database has confirmed its epoch. A host that has fenced
	// another host waits this long before it serves.
	LeaseDuration = 4 * time.Second

	renewInterval = time.Second
	retryInterval = 200 * time.Millisecond
)

// FencingLease is a keeper's right to serve its cluster. The database itself stops a fenced keeper's writes. The lease
// also stops requests that need no database, such as reads from the apiserver's cache.
type FencingLease struct {
	dir state.ClusterDir
	// expiry is when the lease ends, on the clock of sinceBoot.
	expiry atomic.Int64
	fenced chan struct{}

	// lock guards the fields below. It is a channel, so that waiting for it can be cancelled.
	lock chan struct{}
	db   *Database
	conn *pgx.Conn
	// keepOpen is true while conn is to stay open between renewals.
	keepOpen    bool
	lastErr     error
	lastAttempt time.Time
}

// NewFencingLease returns a lease that is not valid yet. It does not connect.
func NewFencingLease(dir state.ClusterDir) *FencingLease {
	return &FencingLease{dir: dir, fenced: make(chan struct{}), lock: make(chan struct{}, 1)}
}

// sinceBoot reads a monotonic clock that, unlike Go's, keeps running while the machine is suspended.
func sinceBoot() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // it fails only for an unknown clock
	return time.Duration(now.Nano())
}

// Valid reports whether the lease is valid, so that no other host can be serving the cluster.
func (l *FencingLease) Valid() bool { return sinceBoot() < time.Duration(l.expiry.Load()) }

// Fenced returns a channel that is closed once the database has refused this host.
func (l *FencingLease) Fenced() <-chan struct{} { return l.fenced }

// Await returns when the lease is valid, and renews it if necessary. It fails with ErrFenced, or with the last error
// when ctx ends.
func (l *FencingLease) Await(ctx context.Context) error {
	for !l.Valid() {
		err := l.renew(ctx, false)
		if errors.Is(err, ErrFenced) {
			return err
		}
		if err == nil {
			continue
		}
		if !backoff.Sleep(ctx, retryInterval) {
			return err
		}
	}
	return nil
}

// AwaitPredecessor returns when the previous host's lease has expired.
func (l *FencingLease) AwaitPredecessor(ctx context.Context) error {
	login, err := l.dir.DatabaseLogin()
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(min(time.Until(login.NotBefore), LeaseDuration)):
		return nil
	}
}

// KeepAlive renews the lease until ctx ends, on a connection that stays open.
func (l *FencingLease) KeepAlive(ctx context.Context) {
	l.setKeepOpen(true)
	defer l.setKeepOpen(false)
	wait.NonSlidingUntil(func() {
		_ = l.renew(ctx, true) // The next request reports a failure.
	}, renewInterval, ctx.Done())
}

func (l *FencingLease) setKeepOpen(keepOpen bool) {
	l.lock <- struct{}{}
	defer l.unlock()
	l.keepOpen = keepOpen
}

// unlock releases the lock. First it closes the connection, if that has failed or is not to stay open.
func (l *FencingLease) unlock() {
	if l.conn != nil && (!l.keepOpen || l.lastErr != nil) {
		l.conn.Close(context.Background())
		l.conn = nil
	}
	<-l.lock
}

// renew extends the lease. Concurrent callers share one query. Without force, it does nothing while the lease is valid.
func (l *FencingLease) renew(ctx context.Context, force bool) error {
	select {
	case l.lock <- struct{}{}:
		defer l.unlock()
	case <-ctx.Done():
		return ErrUnavailable
	}
	if !force && l.Valid() {
		return nil
	}
	justFailed := l.lastErr != nil && time.Since(l.lastAttempt) < retryInterval
	if justFailed || errors.Is(l.lastErr, ErrFenced) {
		return l.lastErr
	}

	start := sinceBoot()
	l.lastErr = l.checkEpoch(ctx)
	l.lastAttempt = time.Now()
	switch {
	case l.lastErr == nil:
		l.expiry.Store(int64(start + LeaseDuration))
	case errors.Is(l.lastErr, ErrFenced):
		l.expiry.Store(0)
		close(l.fenced)
	}
	return l.lastErr
}

// checkEpoch asks the database whether the login is still current. It ignores ctx's cancellation, because other callers
// share the result. The caller holds the lock.
func (l *FencingLease) checkEpoch(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), connectTimeout)
	defer cancel()
	if l.conn != nil {
		return l.db.handleError(l.db.checkEpoch(ctx, l.conn))
	}
	if l.db, err = Open(l.dir); err != nil {
		return err
	}
	l.conn, err = l.db.Connect(ctx) // Connect checks the epoch.
	return err
}
