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
	"slipway.dev/slipway/pkg/internal/state"
)

// nodePortResync is how often the leases are reread if no file has changed. That retries a port that could not be
// bound.
const nodePortResync = 5 * time.Second

// nodePorts listens on each node port that is leased to a cluster, at the shared port's IP address. These leases are
// files in the state folder, and not Kubernetes Leases.
type nodePorts struct {
	dir    state.Dir
	router *router

	// mu guards sockets.Nodes. Only the goroutine of run changes it.
	mu      sync.Mutex
	sockets handover.Sockets
}

// currentSockets returns all of the front's listeners, for a successor.
func (n *nodePorts) currentSockets() handover.Sockets {
	n.mu.Lock()
	defer n.mu.Unlock()
	return handover.Sockets{Shared: n.sockets.Shared, Nodes: maps.Clone(n.sockets.Nodes)}
}

// run keeps the open ports in step with the leases, and serves them, until ctx ends.
func (n *nodePorts) run(ctx context.Context) {
	var (
		events      <-chan fsnotify.Event
		watchErrors <-chan error
	)
	watcher, err := fsnotify.NewWatcher()
	if err == nil {
		defer watcher.Close()
		events, watchErrors = watcher.Events, watcher.Errors
		err = watcher.Add(n.dir.NodePorts().Dir())
	}
	if err != nil {
		slog.Warn("cannot watch the node ports' leases, so polling them", "error", err)
	}

	var servers sync.WaitGroup
	defer servers.Wait()
	serve := func(port uint16, l *net.TCPListener) {
		servers.Go(func() { n.router.serve(ctx, l, n.router.routeByPort(port)) })
	}
	for port, inherited := range n.sockets.Nodes {
		serve(port, inherited)
	}
	for {
		n.sync(ctx, serve)
		select {
		case <-ctx.Done():
			return
		case <-events:
		case err := <-watchErrors: // the watcher sends no more events until the error has been received
			slog.Warn("watch the node ports' leases", "error", err)
		case <-time.After(nodePortResync):
		}
	}
}

// sync closes the ports whose leases have ended. It opens those that are newly leased, and calls serve for each.
func (n *nodePorts) sync(ctx context.Context, serve func(uint16, *net.TCPListener)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	leases, err := n.dir.NodePorts().List()
	if err != nil {
		slog.Error("read the node ports' leases", "error", err)
		return
	}

	open := n.sockets.Nodes
	for port, l := range open {
		if leases[port] == "" {
			l.Close()
			delete(open, port)
			n.storeFD(port, nil)
		}
	}
	for port, id := range leases {
		if open[port] != nil || ctx.Err() != nil {
			continue
		}
		l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: n.sockets.Shared.Addr().(*net.TCPAddr).IP, Port: int(port)})
		if err != nil {
			slog.Error("open a node port", n.dir.LogAttr(id), "error", err)
			continue
		}
		open[port] = l
		n.storeFD(port, l)
		serve(port, l)
	}
}

func (n *nodePorts) storeFD(port uint16, l *net.TCPListener) {
	if err := handover.StoreFD(n.dir, port, l); err != nil {
		slog.Warn("update a node port in the file descriptor store", "port", port, "error", err)
	}
}
