package keeperlink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/process/fdpass"
	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/state"
)

// stopGracePeriod is how long a keeper has to close its datastore before it is killed.
const stopGracePeriod = 10 * time.Second

// ErrNotRunning means that the cluster has no keeper now.
var ErrNotRunning = errors.New("the keeper is not running")

// Client reaches the keepers of one state folder.
type Client struct {
	Dir state.Dir
	// Executable is the slipway binary from which a missing keeper is started. PassSocket, Dial, DialAuthProxy, Wake,
	// KeepAwake and Watch may start one.
	Executable string
}

// PassSocket hands a client's socket, and the bytes already read from it, to a cluster's keeper. op is OpDirect or
// OpNode.
func (c Client) PassSocket(ctx context.Context, id state.ID, op Op, socket syscall.Conn, consumed []byte) error {
	return c.startAndSend(ctx, id, Request{Op: op, Consumed: consumed}, socket)
}

// DialAuthProxy returns a connection to a cluster's keeper, for requests with a relay.CallerHeader.
func (c Client) DialAuthProxy(ctx context.Context, id state.ID) (net.Conn, error) {
	return c.Dial(ctx, id, OpAuthProxy, netip.AddrPort{})
}

// Dial returns a new connection to a cluster's keeper. The keeper treats it as a socket that has been passed with op,
// and whose remote address is client.
func (c Client) Dial(ctx context.Context, id state.ID, op Op, client netip.AddrPort) (net.Conn, error) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	ours, theirs := os.NewFile(uintptr(fds[0]), "front"), os.NewFile(uintptr(fds[1]), "keeper")
	defer ours.Close()
	defer theirs.Close()
	if err := c.startAndSend(ctx, id, Request{Op: op, Client: client}, theirs); err != nil {
		return nil, err
	}
	return net.FileConn(ours)
}

// Wake wakes a cluster, and does not wait for it to serve.
func (c Client) Wake(ctx context.Context, id state.ID) error {
	return c.startAndSend(ctx, id, Request{Op: OpWake})
}

// KeepAwake wakes a cluster, and keeps it awake until ctx ends or its keeper exits.
func (c Client) KeepAwake(ctx context.Context, id state.ID) error {
	return c.startAndSend(ctx, id, Request{Op: OpKeepAwake})
}

// Sleep sends op, which is OpSleep or OpYield. It does nothing if the cluster has no keeper.
func (c Client) Sleep(ctx context.Context, id state.ID, op Op) error {
	return c.sendIfRunning(ctx, id, op)
}

// Shutdown sends OpShutdown. It does nothing if the cluster has no keeper.
func (c Client) Shutdown(ctx context.Context, id state.ID) error {
	return c.sendIfRunning(ctx, id, OpShutdown)
}

// Reload returns once a cluster's saved record is in effect: its keeper has read it, or will read it when it starts.
func (c Client) Reload(ctx context.Context, id state.ID) error {
	return c.sendIfRunning(ctx, id, OpReload)
}

// ReportScalerSync sends OpScalerSync, and reports whether the cluster sleeps. A cluster with no keeper counts as
// asleep.
func (c Client) ReportScalerSync(ctx context.Context, id state.ID, revision int64) (asleep bool, err error) {
	reply, err := c.send(ctx, id, Request{Op: OpScalerSync, Revision: revision})
	if isGone(err) {
		return true, nil
	}
	return reply.Asleep, err
}

// Status returns the status of a cluster's keeper, or ErrNotRunning.
func (c Client) Status(ctx context.Context, id state.ID) (Status, error) {
	reply, err := c.send(ctx, id, Request{Op: OpWatch})
	return reply.Status, err
}

// Watch calls report with each status of a cluster's keeper, until the keeper exits or ctx ends. If there is no keeper,
// it starts one if start is true, and otherwise returns ErrNotRunning.
func (c Client) Watch(ctx context.Context, id state.ID, start bool, report func(Status)) error {
	conn, err := c.dial(id)
	if err != nil && start {
		conn, _, err = c.dialOrLaunch(ctx, id)
	}
	if err != nil {
		return err
	}
	_, err = exchange(ctx, conn, Request{Op: OpWatch}, report)
	return err
}

// Stop ends a cluster's keeper and sandboxes, and removes their cgroup. None can start until the returned lock is
// closed.
func (c Client) Stop(ctx context.Context, id state.ID) (proclock.Lock, error) {
	dir := c.Dir.Cluster(id)
	lock, err := proclock.Preempt(ctx, dir.KeeperLock(), stopGracePeriod)
	if cluster, _ := dir.Load(); err == nil && cluster != nil {
		cluster.Capacity.Cgroups.PruneAfter(ctx, string(id))
	}
	return lock, err
}

// startAndSend sends a request, and first starts the keeper if there is none. If a keeper exits with the request
// unread, it tries the next keeper. An exiting keeper can refuse any number of attempts, so only launches are limited.
func (c Client) startAndSend(ctx context.Context, id state.ID, request Request, sockets ...syscall.Conn) error {
	const maxLaunches = 3
	for launches, delay := 0, time.Millisecond; ; delay = min(2*delay, maxDialDelay) {
		conn, launched, err := c.dialOrLaunch(ctx, id)
		if err != nil {
			return err
		}
		if launched {
			launches++
		}
		_, err = exchange(ctx, conn, request, nil, sockets...)
		if !isGone(err) || launches == maxLaunches || !backoff.Sleep(ctx, delay) {
			return err
		}
	}
}

func (c Client) sendIfRunning(ctx context.Context, id state.ID, op Op) error {
	if _, err := c.send(ctx, id, Request{Op: op}); !isGone(err) {
		return err
	}
	return nil
}

// send returns the first reply to a request, or ErrNotRunning.
func (c Client) send(ctx context.Context, id state.ID, request Request) (Reply, error) {
	conn, err := c.dial(id)
	if err != nil {
		return Reply{}, err
	}
	return exchange(ctx, conn, request, nil)
}

func (c Client) dial(id state.ID) (fdpass.Conn, error) {
	conn, err := fdpass.Dial(c.Dir.Cluster(id).KeeperSocket())
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) {
		err = ErrNotRunning
	}
	return conn, err
}

// isGone reports whether no keeper has read a request: there was none, or it exited with the request in its queue.
func isGone(err error) bool {
	return errors.Is(err, ErrNotRunning) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// exchange sends a request, and closes conn when it returns. If watch is nil, it returns the first reply. Otherwise it
// passes the status in every reply to watch, until the connection fails.
func exchange(
	ctx context.Context, conn fdpass.Conn, request Request, watch func(Status), files ...syscall.Conn,
) (Reply, error) {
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
			return Reply{}, fmt.Errorf("keeper refuses %s: %s", request.Op, reply.Error)
		}
		if watch == nil {
			return reply, nil
		}
		watch(reply.Status)
	}
	return Reply{}, fmt.Errorf("ask the keeper to %s: %w", request.Op, cmp.Or(ctx.Err(), err))
}
