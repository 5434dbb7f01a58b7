package front

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"time"

	"slipway.dev/slipway/pkg/internal/relay"
	"slipway.dev/slipway/pkg/internal/throttle"
)

// idleTimeout is above client-go's 90 s, so that a client is the one to close its idle connection.
const idleTimeout = 2 * time.Minute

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
		ConnContext:       throttle.StrangerContext,
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.ServeTLS(f.virtual, "", ""); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
