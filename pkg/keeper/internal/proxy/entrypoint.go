package proxy

import (
	"crypto/tls"
	"net"
	"net/http"
	"time"

	"slipway.dev/slipway/pkg/internal/network/connlistener"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/network/throttle"
	"slipway.dev/slipway/pkg/internal/state"
)

// An Entrypoint is one of the ways in which clients reach the proxy. It listens on no socket: the front accepts each
// connection, and passes it to the keeper.
type Entrypoint struct {
	// NewServer returns a server for the Entrypoint's connections.
	NewServer func() *http.Server

	listener *connlistener.Listener
	// gate limits the connections. It is nil if the front does that.
	gate *gate
}

// Accept serves a connection, or closes it if the Entrypoint is at its limit.
func (e *Entrypoint) Accept(conn net.Conn) {
	admitted := conn
	if e.gate != nil {
		admitted = e.gate.admitConn(conn)
	}
	if admitted == nil {
		conn.Close()
		return
	}
	e.listener.Deliver(admitted)
}

// newTLSEntrypoint returns an Entrypoint that terminates TLS. Its certificate follows the cluster's names, and is
// renewed during a handshake when it is due.
func (p *Proxy) newTLSEntrypoint(handler http.Handler, g *gate, names func(*state.Cluster) []string) *Entrypoint {
	var certificate pki.RenewingCert
	getCertificate := func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		keys, err := p.cfg.Lifecycle.Keys()
		if err != nil {
			return nil, err
		}
		cluster := p.cfg.Desired()
		return certificate.Get(keys.ServerCA, "slipway-keeper", names(cluster), cluster.CertificateLifetime)
	}
	return &Entrypoint{listener: connlistener.New(), gate: g, NewServer: func() *http.Server {
		return &http.Server{
			Handler: handler,
			TLSConfig: &tls.Config{
				MinVersion:     tls.VersionTLS12,
				GetCertificate: getCertificate,
				// The client's certificate is checked on each request, and not in the handshake. So a revoked
				// certificate also fails on an open connection, with a 401 that its holder can read.
				ClientAuth: tls.RequestClientCert,
			},
			ReadHeaderTimeout: throttle.HandshakeTimeout,
			MaxHeaderBytes:    throttle.MaxHeaderBytes,
			IdleTimeout:       5 * time.Minute,
			HTTP2:             &http.HTTP2Config{MaxConcurrentStreams: 1000, SendPingTimeout: time.Minute},
			ConnContext:       throttle.UnauthenticatedContext,
			ErrorLog:          relay.DiscardLog,
		}
	}}
}
