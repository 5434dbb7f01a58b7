package up

import (
	"context"
	"fmt"
	"net"
	"os"
	"sync"

	"slipway.dev/slipway/internal/ports"
	"slipway.dev/slipway/pkg/internal/protocol/handover"
	"slipway.dev/slipway/pkg/internal/state"
)

// socketStore holds the front's listeners, as systemd's file descriptor store would. The ports stay open while the
// front restarts, so connections wait for the next front.
type socketStore struct {
	mu      sync.Mutex
	sockets handover.Sockets
}

// newSocketStore gets the sockets of a front that has outlived its supervisor, or else binds the shared port. Until
// ctx ends, it also stores each node port that a front opens.
func newSocketStore(ctx context.Context, dir state.Dir, port uint16) (*socketStore, error) {
	sockets, err := handover.Share(dir)
	if err != nil {
		// A front that does not answer may still hold the port.
		if err := stopRoles(ctx, dir, state.RoleFront); err != nil {
			return nil, err
		}
		l, err := (&net.ListenConfig{}).Listen(ctx, "tcp", ports.Loopback(port))
		if err != nil {
			return nil, fmt.Errorf("open the front's port: %w: run slipway down, and try again", err)
		}
		sockets = handover.Sockets{Shared: l.(*net.TCPListener), Nodes: map[uint16]*net.TCPListener{}}
	}
	s := &socketStore{sockets: sockets}
	return s, handover.ServeFDStore(ctx, dir, s.setNodePort)
}

// setNodePort stores a node port's listener, or removes the port if l is nil.
func (s *socketStore) setNodePort(port uint16, l *net.TCPListener) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if old := s.sockets.Nodes[port]; old != nil {
		old.Close()
		delete(s.sockets.Nodes, port)
	}
	if l != nil {
		s.sockets.Nodes[port] = l
	}
}

func (s *socketStore) extraFiles(context.Context) (files []*os.File, env []string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sockets.ExtraFiles()
}

func (s *socketStore) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sockets.Shared.Close()
	for _, l := range s.sockets.Nodes {
		l.Close()
	}
}
