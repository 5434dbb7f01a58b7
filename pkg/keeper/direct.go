package keeper

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/pkg/internal/apistatus"
	"slipway.dev/slipway/pkg/internal/connlistener"
	"slipway.dev/slipway/pkg/internal/keeperlink"
	"slipway.dev/slipway/pkg/internal/pki"
	"slipway.dev/slipway/pkg/internal/relay"
	"slipway.dev/slipway/pkg/internal/throttle"
)

const idleTimeout = 5 * time.Minute

// takeDirect hangs up on a client when the cluster has all the connections that it may.
func (k *keeper) takeDirect(client net.Conn, consumed []byte) {
	if counted := k.gate.connect(connlistener.Replay(client, consumed)); counted != nil {
		k.direct.Deliver(counted)
	} else {
		client.Close()
	}
}

// serveDirect serves the sockets that the front passes, until ctx ends.
func (k *keeper) serveDirect(ctx context.Context) error {
	server := &http.Server{
		Handler: http.HandlerFunc(k.handleDirect),
		TLSConfig: &tls.Config{
			MinVersion:     tls.VersionTLS12,
			GetCertificate: (&servingCertificate{keeper: k}).get,
			// A certificate is judged with each request, so that a revoked one fails on an open
			// connection too, and with a 401 that its holder can read.
			ClientAuth: tls.RequestClientCert,
		},
		ReadHeaderTimeout: throttle.HandshakeTimeout,
		MaxHeaderBytes:    throttle.MaxHeaderBytes,
		IdleTimeout:       idleTimeout,
		HTTP2:             &http.HTTP2Config{MaxConcurrentStreams: 1000, SendPingTimeout: time.Minute},
		ConnContext:       throttle.StrangerContext,
		ErrorLog:          relay.Quiet,
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.ServeTLS(k.direct, "", ""); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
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

// servingCertificate follows the cluster's names. Its key never leaves this process.
type servingCertificate struct {
	keeper *keeper

	mu    sync.Mutex
	names []string
	cert  *tls.Certificate
}

func (s *servingCertificate) get(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	keys, loaded := s.keeper.keys.Get()
	if keys == nil {
		select {
		case <-loaded:
			keys, _ = s.keeper.keys.Get()
		case <-hello.Context().Done():
			return nil, hello.Context().Err()
		case <-time.After(time.Second):
			return nil, errors.New("the cluster's keys are missing")
		}
	}
	cluster, _ := s.keeper.desired.Get()

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cert == nil || !slices.Equal(s.names, cluster.ServerNames) {
		cert, err := keys.ServerCA.IssueTLS(pki.Leaf{Name: "slipway-keeper", Hosts: cluster.ServerNames})
		if err != nil {
			return nil, err
		}
		s.cert, s.names = &cert, cluster.ServerNames
	}
	return s.cert, nil
}
