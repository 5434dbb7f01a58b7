package keeper

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"strings"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/keeper/internal/latest"
)

// apiServer is the way to a slot's apiserver.
type apiServer interface {
	DialAPI(ctx context.Context, network, address string) (net.Conn, error)
	TLS(vouch bool) *tls.Config
}

// upstream holds the connections to one slot. Requests that the keeper does not vouch for have
// connections of their own, on which the apiserver would believe no identity header.
type upstream struct{ vouched, plain transports }

// transports are the two ways to send a request. HTTP/1.1 is the quicker, and the only one that can
// be upgraded. HTTP/2 lets any number of watches share a connection.
type transports struct{ http1, http2 *http.Transport }

func newUpstream(server apiServer) *upstream {
	pair := func(vouch bool) transports {
		transport := func(http2 bool) *http.Transport {
			protocols := &http.Protocols{}
			protocols.SetHTTP1(!http2)
			protocols.SetHTTP2(http2)
			return &http.Transport{
				DialContext:         server.DialAPI,
				TLSClientConfig:     server.TLS(vouch),
				Protocols:           protocols,
				DisableCompression:  true,
				MaxIdleConnsPerHost: 256,
				// Under the apiserver's 90 s, so that it never closes a connection as it is reused.
				IdleConnTimeout: time.Minute,
				// A client that does not read its watch must not stall the others on the connection.
				HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: 256 << 10},
			}
		}
		return transports{transport(false), transport(true)}
	}
	return &upstream{vouched: pair(true), plain: pair(false)}
}

func (u *upstream) transport(r *http.Request, vouched bool) *http.Transport {
	t := u.plain
	if vouched {
		t = u.vouched
	}
	if strings.Contains(r.URL.RawQuery, "watch=true") && r.Header.Get("Upgrade") == "" {
		return t.http2
	}
	return t.http1
}

// asKeeper returns the way for the keeper's own requests.
func (u *upstream) asKeeper() *rest.Config {
	return &rest.Config{
		Host: "https://slot", QPS: -1,
		Transport: transport.NewAuthProxyRoundTripper(k3s.KeeperUser, "", []string{"system:masters"}, nil, u.vouched.http2),
	}
}

func (u *upstream) close() {
	for _, t := range []*http.Transport{u.vouched.http1, u.vouched.http2, u.plain.http1, u.plain.http2} {
		t.CloseIdleConnections()
	}
}

// ownTransport vouches for each request, and holds it while there is no slot.
type ownTransport struct{ current *latest.Value[*upstream] }

func (t ownTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	to, err := t.current.Await(r.Context(), func(u *upstream) bool { return u != nil })
	if err != nil {
		return nil, err
	}
	return to.transport(r, true).RoundTrip(r)
}
