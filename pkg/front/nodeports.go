package front

import (
	"context"
	"log/slog"
	"maps"
	"net"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"

	"slipway.dev/slipway/pkg/internal/protocol/handover"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
)

// bindInterval is how often a leased port that something else holds is tried again.
const bindInterval = 5 * time.Second

// nodePorts listens on each leased port, at the shared port's address.
type nodePorts struct {
	*front
	dir    state.Dir
	shared *net.TCPListener

	mu   sync.Mutex
	open map[uint16]*net.TCPListener
}

func (n *nodePorts) sockets() handover.Sockets {
	n.mu.Lock()
	defer n.mu.Unlock()
	return handover.Sockets{Shared: n.shared, Nodes: maps.Clone(n.open)}
}

// run follows the leases until ctx ends.
func (n *nodePorts) run(ctx context.Context) error {
	var (
		changed <-chan fsnotify.Event
		missed  <-chan error
		serving sync.WaitGroup
	)
	defer serving.Wait()
	watcher, err := fsnotify.NewWatcher()
	if err == nil {
		defer watcher.Close()
		changed, missed = watcher.Events, watcher.Errors
		err = watcher.Add(n.dir.NodePorts().Dir())
	}
	if err != nil {
		slog.Warn("new node ports open late", "error", err)
	}
	served := map[*net.TCPListener]bool{}
	for {
		open := n.follow(ctx)
		maps.DeleteFunc(served, func(l *net.TCPListener, _ bool) bool { return open[l.Addr().(*net.TCPAddr).AddrPort().Port()] != l })
		for port, l := range open {
			if !served[l] {
				served[l] = true
				serving.Go(func() { n.accept(ctx, l, n.routeFor(port)) })
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		case err := <-missed: // the watcher sends no more events until this has been received
			slog.Warn("watch the node ports' leases", "error", err)
		case <-time.After(bindInterval):
		}
	}
}

// follow opens and closes ports, and returns those that are open.
func (n *nodePorts) follow(ctx context.Context) map[uint16]*net.TCPListener {
	n.mu.Lock()
	defer n.mu.Unlock()
	leases, err := n.dir.NodePorts().List()
	if err != nil {
		slog.Error("read the node ports' leases", "error", err)
		return maps.Clone(n.open)
	}
	deposit := func(port uint16) {
		if err := handover.StoreFD(n.dir, port, n.open[port]); err != nil {
			slog.Warn("tell the front's supervisor of a node port", "port", port, "error", err)
		}
	}
	for port, l := range n.open {
		if leases[port] == "" {
			l.Close()
			delete(n.open, port)
			deposit(port)
		}
	}
	for port, id := range leases {
		if n.open[port] != nil || ctx.Err() != nil {
			continue
		}
		l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: n.shared.Addr().(*net.TCPAddr).IP, Port: int(port)})
		if err != nil {
			slog.Error("open a node port", n.about(id), "error", err)
			continue
		}
		n.open[port] = l
		deposit(port)
	}
	return maps.Clone(n.open)
}

// routeFor reads the lease for each connection: the port may have gone to another cluster.
func (n *nodePorts) routeFor(port uint16) router {
	return func(ctx context.Context, conn *net.TCPConn, hello greeting) {
		if id, err := n.dir.NodePorts().Holder(port); err == nil {
			n.handOver(ctx, id, keeperlink.OpNode, conn, hello)
		} else {
			hello.counted.Close()
		}
	}
}
