package front

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"time"

	"slipway.dev/slipway/pkg/internal/relay"
	"slipway.dev/slipway/pkg/internal/throttle"
)

// idleTimeout is above client-go's 90 s, so that a client is the one to close its idle connection.
const idleTimeout = 2 * time.Minute

// stranger is a connection that counts against its address until a caller with a role has used it.
type stranger struct {
	net.Conn
	known func()
}

type strangerKey struct{}

// admitted stops counting a request's connection. All of a mount's watches come from kcp's address,
// and one tenant's must not use up what the others have.
func admitted(r *http.Request) { r.Context().Value(strangerKey{}).(stranger).known() }

// serveVirtual ends the TLS of the connections that are not a cluster's, until ctx ends.
func (f *front) serveVirtual(ctx context.Context, handler http.Handler) error {
	server := &http.Server{
		Handler:           handler,
		TLSConfig:         &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: f.certificate},
		ReadHeaderTimeout: throttle.HandshakeTimeout,
		MaxHeaderBytes:    throttle.MaxHeaderBytes,
		IdleTimeout:       idleTimeout,
		HTTP2:             &http.HTTP2Config{MaxConcurrentStreams: 1000, SendPingTimeout: time.Minute},
		ErrorLog:          relay.Quiet,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, strangerKey{}, conn.(*tls.Conn).NetConn())
		},
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.ServeTLS(f.virtual, "", ""); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
