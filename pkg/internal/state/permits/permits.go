// Package permits bounds how many of a host's processes do something at once.
//
// A permit is a lock on a file, so it needs no process in charge, and ends with its holder.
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

	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/state"
)

// ErrNone means that all the permits are held.
var ErrNone = errors.New("there is no permit left")

// pollInterval is how often the first in the queue looks: no lock can be waited for among several.
const pollInterval = 25 * time.Millisecond

// Pool is the permits for one thing. With a size of zero, it has any number.
type Pool struct {
	dir  string
	size int
}

// Awake returns the permits to run a control plane.
func Awake(dir state.Dir, c state.Capacity) Pool { return Pool{dir.Path("run", "awake"), c.Awake} }

// Boots returns the permits to start a slot.
func Boots(dir state.Dir, c state.Capacity) Pool { return Pool{dir.Path("run", "boots"), c.Boots} }

// Rolls returns the permits to run two slots.
func Rolls(dir state.Dir, c state.Capacity) Pool { return Pool{dir.Path("run", "rolls"), c.Rolls} }

func (p Pool) path(n int) string { return filepath.Join(p.dir, strconv.Itoa(n)) }

// Try takes a permit for a cluster, or returns ErrNone. release may be called more than once.
func (p Pool) Try(holder state.ID) (release func(), err error) {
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
		} else if err != nil {
			return nil, err
		}
		_, _ = lock.WriteString(string(holder)) // on a full disk, it is a permit all the same
		return sync.OnceFunc(func() { lock.Close() }), nil
	}
	return nil, ErrNone
}

// Take waits for a permit, behind those who came earlier. It calls waiting if there is none at once.
func (p Pool) Take(ctx context.Context, holder state.ID, waiting func()) (release func(), err error) {
	if p.size == 0 {
		return p.Try(holder)
	}
	defer time.AfterFunc(2*pollInterval, waiting).Stop()
	turn, err := p.queue(ctx)
	if err != nil {
		return nil, err
	}
	defer turn.Close()
	for {
		if release, err := p.Try(holder); !errors.Is(err, ErrNone) {
			return release, err
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(pollInterval):
		}
	}
}

// queue returns when the caller is first. The kernel keeps the order.
func (p Pool) queue(ctx context.Context) (*os.File, error) {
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
		go func() { _ = errors.Join(<-locked, f.Close()) }() // the wait cannot be called off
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
