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
	// idleTimeout is above client-go's 90 s, so that the client closes an idle connection, and not the server.
	idleTimeout = 2 * time.Minute
	// newConnGrace is how long a front that shuts down waits for a new connection's ClientHello, and then again for
	// its first request.
	newConnGrace = 2 * time.Second
	// requestGrace is how long a front that shuts down waits for the requests in flight.
	requestGrace = 15 * time.Second
)

// virtualServer is the HTTPS server of the virtual apiserver.
type virtualServer struct {
	http *http.Server
	// newConns is the set of connections that have sent no request yet.
	newConns sync.Map
}

func newVirtualServer(handler http.Handler, host *host) *virtualServer {
	s := &virtualServer{}
	s.http = &http.Server{
		Handler: handler,
		TLSConfig: &tls.Config{
			MinVersion:     tls.VersionTLS12,
			GetCertificate: host.certificate,
			ClientAuth:     tls.RequestClientCert, // for the direct route, on which the keeper checks it
		},
		ReadHeaderTimeout: throttle.HandshakeTimeout,
		MaxHeaderBytes:    throttle.MaxHeaderBytes,
		IdleTimeout:       idleTimeout,
		HTTP2:             &http.HTTP2Config{MaxConcurrentStreams: 1000, SendPingTimeout: time.Minute},
		ErrorLog:          relay.DiscardLog,
		ConnContext:       throttle.UnauthenticatedContext,
		ConnState: func(conn net.Conn, connState http.ConnState) {
			if connState == http.StateNew {
				s.newConns.Store(conn, nil)
			} else {
				s.newConns.Delete(conn)
			}
		},
	}
	return s
}

func (s *virtualServer) serve(l net.Listener) error {
	if err := s.http.ServeTLS(l, "", ""); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// drain shuts the server down gracefully. It first waits for the new connections to send their requests, because after
// Shutdown net/http drops a first request unanswered.
func (s *virtualServer) drain(ctx context.Context) {
	noNewConns := func(context.Context) (bool, error) {
		for range s.newConns.Range {
			return false, nil
		}
		return true, nil
	}
	_ = wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, newConnGrace, false, noNewConns)

	ctx, cancel := context.WithTimeout(ctx, requestGrace)
	defer cancel()
	_ = s.http.Shutdown(ctx) // Close ends the requests that are left
	s.http.Close()
}
