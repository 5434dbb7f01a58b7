package up

import (
	"context"
	"net"
	"os"
	"sync"

	"slipway.dev/slipway/pkg/internal/network/ports"
	"slipway.dev/slipway/pkg/internal/protocol/handover"
	"slipway.dev/slipway/pkg/internal/state"
)

// frontSockets keeps the front's ports open while there is no front, so that connections wait for the next.
type frontSockets struct {
	port uint16

	mu   sync.Mutex
	held handover.Sockets
}

// keepSockets takes over the sockets of a front that has outlived its supervisor, and holds each node port that a front
// opens until ctx ends. A front of an earlier release offers none, so its port is bound when it has ended.
func keepSockets(ctx context.Context, dir state.Dir, port uint16) (*frontSockets, error) {
	s := &frontSockets{port: port, held: handover.Sockets{Nodes: map[uint16]*net.TCPListener{}}}
	if taken, err := handover.Take(dir); err == nil {
		taken.Share()
		s.held = taken.Sockets
	}
	return s, handover.ServeFDStore(ctx, dir, s.keep)
}

func (s *frontSockets) keep(port uint16, l *net.TCPListener) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if old := s.held.Nodes[port]; old != nil {
		old.Close()
	}
	if l == nil {
		delete(s.held.Nodes, port)
	} else {
		s.held.Nodes[port] = l
	}
}

func (s *frontSockets) files(ctx context.Context) ([]*os.File, []string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.held.Shared == nil {
		l, err := (&net.ListenConfig{}).Listen(ctx, "tcp", ports.Loopback(s.port))
		if err != nil {
			return nil, nil, err
		}
		s.held.Shared = l.(*net.TCPListener)
	}
	return s.held.ExtraFiles()
}

func (s *frontSockets) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.held.Shared != nil {
		s.held.Shared.Close()
	}
	for _, l := range s.held.Nodes {
		l.Close()
	}
}
