package keeper

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/pkg/internal/network/apistatus"
	"slipway.dev/slipway/pkg/internal/network/connlistener"
	"slipway.dev/slipway/pkg/internal/network/httpmetrics"
	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/network/throttle"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
)

const idleTimeout = 5 * time.Minute

// take hangs up on a client when the route has all the connections that it may.
func take(g *gate, into *connlistener.Listener, client net.Conn, consumed []byte) {
	if counted := g.connect(connlistener.Replay(client, consumed)); counted != nil {
		into.Deliver(counted)
	} else {
		client.Close()
	}
}

func (k *keeper) directServer() *http.Server {
	return passedServer(k.handleDirect, &k.tally.direct, k.servingCertificate)
}

// passedServer serves sockets that the front has passed.
func passedServer(handler http.HandlerFunc, counter httpmetrics.Counter, certificate func(*tls.ClientHelloInfo) (*tls.Certificate, error)) *http.Server {
	return &http.Server{
		Handler: httpmetrics.Instrument(handler, counter),
		TLSConfig: &tls.Config{
			MinVersion:     tls.VersionTLS12,
			GetCertificate: certificate,
			// A certificate is judged with each request, so that a revoked one fails on an open
			// connection too, and with a 401 that its holder can read.
			ClientAuth: tls.RequestClientCert,
		},
		ReadHeaderTimeout: throttle.HandshakeTimeout,
		MaxHeaderBytes:    throttle.MaxHeaderBytes,
		IdleTimeout:       idleTimeout,
		HTTP2:             &http.HTTP2Config{MaxConcurrentStreams: 1000, SendPingTimeout: time.Minute},
		ConnContext:       throttle.UnauthenticatedContext,
		ErrorLog:          relay.DiscardLog,
	}
}

func (k *keeper) handleDirect(w http.ResponseWriter, r *http.Request) {
	// With no certificate, the apiserver judges the request's token, and refuses one that has none.
	who := keeperlink.Caller{Address: throttle.Peer(r.RemoteAddr)}
	if len(r.TLS.PeerCertificates) > 0 {
		holder := k.credentials.find(r.TLS.PeerCertificates[0])
		if holder == nil {
			apistatus.Write(w, cmp.Or(k.gate.failures.Count(who.Address),
				apierrors.NewUnauthorized("this certificate has expired, was revoked, or is another cluster's: get a new kubeconfig")))
			return
		}
		throttle.LoggedIn(r)
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		defer context.AfterFunc(holder.valid, cancel)()
		r, who.User, who.Groups = r.WithContext(ctx), holder.User, holder.Groups
	}
	k.handle(w, r, who)
}

// servingCertificate follows the cluster's names, and is renewed as it is used.
func (k *keeper) servingCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	keys, err := k.loadKeys()
	if err != nil {
		return nil, err
	}
	cluster, _ := k.desired.Get()
	return k.serving.Get(keys.ServerCA, "slipway-keeper", cluster.ServerNames, cluster.CertificateLifetime)
}
