// Package permits limits how many of a host's processes do something at once.
//
// A Pool is a semaphore across processes. Each permit is a lock on a file, so it needs no coordinating process, and is
// released when its holder exits.
package permits

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/state"
)

// ErrExhausted means that all the permits are held.
var ErrExhausted = errors.New("there is no permit left")

// pollInterval is how often the head of the queue tries again. The kernel cannot wait for any one of several locks.
const pollInterval = 25 * time.Millisecond

// Pool is a set of permits for one activity. A size of zero means no limit.
type Pool struct {
	dir  string
	size int
}

// Awake returns the pool that limits how many clusters are awake.
func Awake(dir state.Dir, c state.Capacity) Pool { return Pool{dir.Path("run", "awake"), c.Awake} }

// Boots returns the pool that limits how many slots start at once.
func Boots(dir state.Dir, c state.Capacity) Pool { return Pool{dir.Path("run", "boots"), c.Boots} }

// Rolls returns the pool that limits how many clusters roll at once.
func Rolls(dir state.Dir, c state.Capacity) Pool { return Pool{dir.Path("run", "rolls"), c.Rolls} }

func (p Pool) path(n int) string { return filepath.Join(p.dir, strconv.Itoa(n)) }

// TryAcquire takes a permit for a cluster, or fails at once if all are held. release may be called more than once.
func (p Pool) TryAcquire(holder state.ID) (release func(), err error) {
	if p.size == 0 {
		return func() {}, nil
	}
	if err := os.MkdirAll(p.dir, 0o700); err != nil {
		return nil, err
	}
	for n := range p.size {
		lock, err := proclock.TryAcquire(p.path(n))
		if errors.Is(err, proclock.ErrHeld) {
			continue
		}
		if err != nil {
			return nil, err
		}
		_, _ = lock.WriteString(string(holder)) // The permit is valid even if the disk is full.
		return sync.OnceFunc(func() { lock.Close() }), nil
	}
	return nil, ErrExhausted
}

// Acquire waits for a permit, in order of arrival. It calls onWait, in another goroutine, if it does not get one at
// once.
func (p Pool) Acquire(ctx context.Context, holder state.ID, onWait func()) (release func(), err error) {
	if p.size == 0 {
		return p.TryAcquire(holder)
	}
	defer time.AfterFunc(2*pollInterval, onWait).Stop()
	head, err := p.waitInQueue(ctx)
	if err != nil {
		return nil, err
	}
	defer head.Close()
	for {
		if release, err := p.TryAcquire(holder); !errors.Is(err, ErrExhausted) {
			return release, err
		}
		if !backoff.Sleep(ctx, pollInterval) {
			return nil, context.Cause(ctx)
		}
	}
}

// waitInQueue returns when the caller is at the head of the queue, where it stays until it closes the file. The kernel
// keeps the order of the waiters.
func (p Pool) waitInQueue(ctx context.Context) (*os.File, error) {
	if err := os.MkdirAll(p.dir, 0o700); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(filepath.Join(p.dir, "queue"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	locked := make(chan error, 1)
	go func() {
		err := error(unix.EINTR)
		for errors.Is(err, unix.EINTR) {
			err = unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLKW, &unix.Flock_t{Type: unix.F_WRLCK})
		}
		locked <- err
	}()
	select {
	case err := <-locked:
		if err != nil {
			return nil, errors.Join(err, f.Close())
		}
		return f, nil
	case <-ctx.Done():
		go func() { _ = errors.Join(<-locked, f.Close()) }() // fcntl cannot be cancelled.
		return nil, context.Cause(ctx)
	}
}

// Holders returns the clusters that hold a permit.
func (p Pool) Holders() (ids []state.ID) {
	for n := range p.size {
		if _, held, _ := proclock.Holder(p.path(n)); held {
			content, _ := os.ReadFile(p.path(n))
			if id, err := state.ParseID(string(content)); err == nil {
				ids = append(ids, id)
			}
		}
	}
	return ids
}
