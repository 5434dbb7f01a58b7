package permits

import (
	"context"
	"errors"
	"hash/fnv"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/state"
)

// pollInterval is how often the head of a queue tries again. The kernel cannot wait for any one of several locks.
const pollInterval = 25 * time.Millisecond

// Acquire waits for a permit. Each workspace's clusters queue in order of arrival, and the head of each queue has a
// Ticket. Acquire calls onWait, in another goroutine, if it does not get a permit at once.
func (p Pool) Acquire(ctx context.Context, holder state.ID, onWait func()) (release func(), err error) {
	if p.size == 0 {
		return p.TryAcquire(holder)
	}
	defer time.AfterFunc(2*pollInterval, onWait).Stop()
	head, err := p.waitInQueue(ctx, p.workspaceOf(holder))
	if err != nil {
		return nil, err
	}
	defer head.Close()
	ticket := p.NewTicket(holder)
	defer ticket.Leave()
	for {
		if release, err := ticket.TryAcquire(); !errors.Is(err, ErrExhausted) {
			return release, err
		}
		if !backoff.Sleep(ctx, pollInterval) {
			return nil, context.Cause(ctx)
		}
	}
}

// waitInQueue returns when the caller is at the head of a workspace's queue, where it stays until it closes the file.
// The queue is a lock on one byte, so a workspace leaves no file behind. The kernel keeps the order of the waiters.
func (p Pool) waitInQueue(ctx context.Context, workspace string) (*os.File, error) {
	f, err := p.open("queues")
	if err != nil {
		return nil, err
	}
	hash := fnv.New64a()
	hash.Write([]byte(workspace))
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: int64(hash.Sum64() >> 2), Len: 1}

	locked := make(chan error, 1)
	go func() {
		err := error(unix.EINTR)
		for errors.Is(err, unix.EINTR) {
			err = unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLKW, &lock)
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
