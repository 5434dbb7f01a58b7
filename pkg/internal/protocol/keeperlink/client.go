package keeperlink

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"slipway.dev/slipway/pkg/internal/process/cgroup"
	"slipway.dev/slipway/pkg/internal/process/fdpass"
	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/state"
)

// stopGrace is how long a keeper has to close its datastore.
const stopGrace = 10 * time.Second

// ErrNotRunning means that the cluster has no keeper now.
var ErrNotRunning = errors.New("the keeper is not running")

// Client reaches the keepers of one state folder.
type Client struct {
	Dir state.Dir
	// Executable is the slipway binary that keepers are started from. Pass, Dial, Wake and Watch
	// start one.
	Executable string
}

// Pass hands a client's socket, and the bytes already read from it, to a cluster's keeper. op is OpDirect or OpNode.
func (c Client) Pass(ctx context.Context, id state.ID, op Op, socket syscall.Conn, consumed []byte) error {
	return c.hand(ctx, id, Request{Op: op, Consumed: consumed}, socket)
}

// DialAuthProxy returns a connection to a cluster's keeper, for requests with a CallerHeader.
func (c Client) DialAuthProxy(ctx context.Context, id state.ID) (net.Conn, error) {
	return c.Dial(ctx, id, OpAuthProxy, netip.AddrPort{})
}

// Dial returns a connection that a cluster's keeper takes as one of op, from client.
func (c Client) Dial(ctx context.Context, id state.ID, op Op, client netip.AddrPort) (net.Conn, error) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	ours, theirs := os.NewFile(uintptr(fds[0]), "front"), os.NewFile(uintptr(fds[1]), "keeper")
	defer ours.Close()
	defer theirs.Close()
	if err := c.hand(ctx, id, Request{Op: op, Client: client}, theirs); err != nil {
		return nil, err
	}
	return net.FileConn(ours)
}

func (c Client) hand(ctx context.Context, id state.ID, request Request, sockets ...syscall.Conn) (err error) {
	for range 3 {
		var conn fdpass.Conn
		if conn, err = c.connect(ctx, id); err != nil {
			return err
		}
		if err = exchange(ctx, conn, request, once, sockets...); !unread(err) {
			break
		}
	}
	return err
}

// unread reports whether a keeper ended with the request in its queue, and so did nothing of it.
func unread(err error) bool {
	return errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// Wake wakes a cluster, and does not wait for it.
func (c Client) Wake(ctx context.Context, id state.ID) error {
	return c.hand(ctx, id, Request{Op: OpWake})
}

// KeepAwake wakes a cluster, and keeps it awake until ctx or its keeper ends.
func (c Client) KeepAwake(ctx context.Context, id state.ID) error {
	return c.hand(ctx, id, Request{Op: OpKeepAwake})
}

// Sleep sends OpSleep or OpYield.
func (c Client) Sleep(ctx context.Context, id state.ID, op Op) error { return c.tell(ctx, id, op) }

// Scaled sends OpScaled. A cluster with no keeper counts as asleep.
func (c Client) Scaled(ctx context.Context, id state.ID, revision int64) (asleep bool, err error) {
	conn, err := c.dial(id)
	if err == nil {
		err = exchange(ctx, conn, Request{Op: OpScaled, Revision: revision}, func(r Reply) bool {
			asleep = r.Asleep
			return false
		})
	}
	if errors.Is(err, ErrNotRunning) || unread(err) {
		return true, nil
	}
	return asleep, err
}

// Shutdown sends OpLeave, which a keeper of an earlier release refuses.
func (c Client) Shutdown(ctx context.Context, id state.ID) error { return c.tell(ctx, id, OpShutdown) }

// tell does nothing if there is no keeper.
func (c Client) tell(ctx context.Context, id state.ID, op Op) error {
	conn, err := c.dial(id)
	if err == nil {
		err = exchange(ctx, conn, Request{Op: op}, once)
	}
	if errors.Is(err, ErrNotRunning) || unread(err) {
		return nil
	}
	return err
}

// Watch calls report with each status of a cluster's keeper, until that or ctx ends. Without start, it
// returns ErrNotRunning if there is none.
func (c Client) Watch(ctx context.Context, id state.ID, start bool, report func(Status)) error {
	conn, err := c.dial(id)
	if err != nil && start {
		conn, err = c.connect(ctx, id)
	}
	if err != nil {
		return err
	}
	return exchange(ctx, conn, Request{Op: OpWatch}, func(r Reply) bool { report(r.Status); return true })
}

// Status returns the status of a cluster's keeper, or ErrNotRunning.
func (c Client) Status(ctx context.Context, id state.ID) (status Status, err error) {
	conn, err := c.dial(id)
	if err != nil {
		return status, err
	}
	err = exchange(ctx, conn, Request{Op: OpWatch}, func(r Reply) bool { status = r.Status; return false })
	return status, err
}

// Reload returns when a cluster's file applies: its keeper has read it, or will as it starts.
func (c Client) Reload(ctx context.Context, id state.ID) error { return c.tell(ctx, id, OpReload) }

// Stop ends a cluster's keeper and sandboxes. None can start until the returned lock is closed.
func (c Client) Stop(ctx context.Context, id state.ID) (proclock.Lock, error) {
	lock, err := proclock.Seize(ctx, c.Dir.Cluster(id).KeeperLock(), stopGrace)
	if cluster, _ := c.Dir.Cluster(id).Load(); err == nil && cluster != nil {
		cgroup.Of(cluster.Capacity.Cgroup, string(id)).Remove() // a keeper that was killed leaves it
	}
	return lock, err
}

func (c Client) dial(id state.ID) (fdpass.Conn, error) {
	conn, err := fdpass.Dial(c.Dir.Cluster(id).KeeperSocket())
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) {
		err = ErrNotRunning
	}
	return conn, err
}

func once(Reply) bool { return false }

// exchange sends a request, and hands replies to more for as long as that returns true.
func exchange(ctx context.Context, conn fdpass.Conn, request Request, more func(Reply) bool, files ...syscall.Conn) error {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	request.Protocol = Protocol
	err := conn.Send(request, files...)
	for err == nil {
		var reply Reply
		if _, err = conn.Receive(&reply); err != nil {
			break
		}
		if reply.Error != "" {
			return fmt.Errorf("keeper refuses %s: %s", request.Op, reply.Error)
		}
		if !more(reply) {
			return nil
		}
	}
	if ctx.Err() != nil {
		err = ctx.Err()
	}
	return fmt.Errorf("ask the keeper to %s: %w", request.Op, err)
}
