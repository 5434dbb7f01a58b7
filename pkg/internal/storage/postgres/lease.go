package postgres

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sys/unix"

	"slipway.dev/slipway/pkg/internal/state"
)

const (
	// LeaseTerm is how long a keeper answers on the strength of one confirmation. A host that has fenced another
	// waits as long before it serves.
	LeaseTerm = 4 * time.Second

	renewInterval = time.Second
	retryInterval = 200 * time.Millisecond
)

// FencingLease is a keeper's right to answer for its cluster. The database stops a fenced keeper's writes by
// itself. This also stops what needs no database, such as a read from the apiserver's cache.
type FencingLease struct {
	dir state.ClusterDir
	// until is on the clock of sinceBoot.
	until  atomic.Int64
	fenced chan struct{}

	// turn guards the fields below. It is a channel, so that a wait for it can end with a context.
	turn    chan struct{}
	conn    *pgx.Conn
	db      *Database
	kept    bool
	failure error
	failed  time.Time
}

// NewFencingLease makes no connection.
func NewFencingLease(dir state.ClusterDir) *FencingLease {
	return &FencingLease{dir: dir, fenced: make(chan struct{}), turn: make(chan struct{}, 1)}
}

// sinceBoot, unlike Go's own clock, runs on while the machine is suspended.
func sinceBoot() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // it fails only for an unknown clock
	return time.Duration(now.Nano())
}

// Holds reports whether no other host can be serving the cluster.
func (t *FencingLease) Holds() bool { return sinceBoot() < time.Duration(t.until.Load()) }

// Fenced is closed once the database has refused this host.
func (t *FencingLease) Fenced() <-chan struct{} { return t.fenced }

// Await returns when the Tenure holds. Otherwise it returns ErrFenced, or the last failure when ctx ends.
func (t *FencingLease) Await(ctx context.Context) error {
	for !t.Holds() {
		err := t.renew(ctx, false)
		if errors.Is(err, ErrFenced) {
			return err
		} else if err == nil {
			continue
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(retryInterval):
		}
	}
	return nil
}

// AwaitPredecessor returns when the last host's Tenure has run out.
func (t *FencingLease) AwaitPredecessor(ctx context.Context) error {
	login, err := t.dir.DatabaseLogin()
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(min(time.Until(login.NotBefore), LeaseTerm)):
		return nil
	}
}

// Keep renews the Tenure, on a connection that stays open, until ctx ends.
func (t *FencingLease) Keep(ctx context.Context) {
	keep := func(kept bool) {
		t.turn <- struct{}{}
		t.kept = kept
		t.giveTurn()
	}
	keep(true)
	defer keep(false)
	tick := time.NewTicker(renewInterval)
	defer tick.Stop()
	for {
		_ = t.renew(ctx, true) // a request reports a failure
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
	}
}

func (t *FencingLease) giveTurn() {
	if t.conn != nil && (!t.kept || t.failure != nil) {
		t.conn.Close(context.Background())
		t.conn = nil
	}
	<-t.turn
}

// renew asks the server once, however many wait for that. With early, it asks even while the Tenure holds.
func (t *FencingLease) renew(ctx context.Context, early bool) error {
	select {
	case t.turn <- struct{}{}:
		defer t.giveTurn()
	case <-ctx.Done():
		return ErrUnavailable
	}
	if !early && t.Holds() {
		return nil
	} else if errors.Is(t.failure, ErrFenced) || (t.failure != nil && time.Since(t.failed) < retryInterval) {
		return t.failure
	}
	began := sinceBoot()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), connectTimeout)
	defer cancel()
	if t.conn != nil {
		t.failure = t.db.failed(t.db.confirm(ctx, t.conn))
	} else if t.db, t.failure = Open(t.dir); t.failure == nil {
		t.conn, t.failure = t.db.Connect(ctx)
	}
	switch t.failed = time.Now(); {
	case t.failure == nil:
		t.until.Store(int64(began + LeaseTerm))
	case errors.Is(t.failure, ErrFenced):
		t.until.Store(0)
		close(t.fenced)
	}
	return t.failure
}
