package up

import (
	"context"
	"net"
	"os"

	"slipway.dev/slipway/pkg/internal/handover"
	"slipway.dev/slipway/pkg/internal/ports"
	"slipway.dev/slipway/pkg/internal/state"
)

// frontSocket keeps the front's port open while there is no front, so that connections wait for the next.
type frontSocket struct {
	port     uint16
	listener *net.TCPListener
}

// adoptSocket gets the socket of a front that has outlived its supervisor. One of an earlier release does
// not offer it, and the port is then bound when that front has ended.
func adoptSocket(dir state.Dir, port uint16) *frontSocket {
	s := &frontSocket{port: port}
	if taken, err := handover.Take(dir); err == nil {
		taken.Share()
		s.listener = taken.Listener
	}
	return s
}

func (s *frontSocket) file(ctx context.Context) (*os.File, error) {
	if s.listener == nil {
		l, err := (&net.ListenConfig{}).Listen(ctx, "tcp", ports.Loopback(s.port))
		if err != nil {
			return nil, err
		}
		s.listener = l.(*net.TCPListener)
	}
	return s.listener.File()
}

func (s *frontSocket) close() {
	if s.listener != nil {
		s.listener.Close()
	}
}
