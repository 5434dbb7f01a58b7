package front

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/network/throttle"
)

const (
	// idleTimeout is above client-go's 90 s, so that a client is the one to close its idle connection.
	idleTimeout = 2 * time.Minute
	// newcomerGrace is how long a front that ends waits for a new connection's ClientHello, and then for
	// its first request.
	newcomerGrace = 2 * time.Second
	// requestGrace is how long it waits for the requests under way.
	requestGrace = 15 * time.Second
)

// virtualServer ends the TLS of the connections that are not a cluster's.
type virtualServer struct {
	*http.Server
	// newcomers holds the connections that have sent no request yet.
	newcomers sync.Map
}

func (f *front) virtualServer(handler http.Handler) *virtualServer {
	s := &virtualServer{}
	s.Server = &http.Server{
		Handler:           handler,
		TLSConfig:         &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: f.certificate},
		ReadHeaderTimeout: throttle.HandshakeTimeout,
		MaxHeaderBytes:    throttle.MaxHeaderBytes,
		IdleTimeout:       idleTimeout,
		HTTP2:             &http.HTTP2Config{MaxConcurrentStreams: 1000, SendPingTimeout: time.Minute},
		ErrorLog:          relay.DiscardLog,
		ConnContext:       throttle.UnauthenticatedContext,
		ConnState: func(conn net.Conn, now http.ConnState) {
			if now == http.StateNew {
				s.newcomers.Store(conn, nil)
			} else {
				s.newcomers.Delete(conn)
			}
		},
	}
	return s
}

func (s *virtualServer) serve(l net.Listener) error {
	if err := s.ServeTLS(l, "", ""); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// drain first waits for the newcomers: once it shuts down, net/http drops a first request unanswered.
func (s *virtualServer) drain(ctx context.Context) {
	_ = wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, newcomerGrace, false, func(context.Context) (bool, error) {
		for range s.newcomers.Range {
			return false, nil
		}
		return true, nil
	})
	ctx, cancel := context.WithTimeout(ctx, requestGrace)
	defer cancel()
	_ = s.Shutdown(ctx) // what is left is closed
	s.Close()
}
