package keeper

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/network/watchend"
	"slipway.dev/slipway/pkg/keeper/internal/latest"
)

// apiServer is the way to a slot's apiserver.
type apiServer interface {
	DialAPI(ctx context.Context, network, address string) (net.Conn, error)
	DialSupervisor(ctx context.Context, network, address string) (net.Conn, error)
	TLS(vouch bool) *tls.Config
}

// upstream holds the connections to one slot. Requests that the keeper does not vouch for have
// connections of their own, on which the apiserver would believe no identity header.
type upstream struct {
	vouched, plain transports
	supervisor     *http.Transport
	watches        *watchend.Set
	made           time.Time

	mu sync.Mutex
	// retiring ends when the slot takes no more requests.
	retiring   context.Context
	stopTaking context.CancelFunc
	busy       sync.WaitGroup
}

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
	u := &upstream{vouched: pair(true), plain: pair(false), supervisor: pair(true).http1, watches: watchend.NewSet(), made: time.Now()}
	u.supervisor.DialContext = server.DialSupervisor
	u.retiring, u.stopTaking = context.WithCancel(context.Background())
	return u
}

// enter counts a request until leave is called, or returns false if the slot takes no more.
func (u *upstream) enter() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.retiring.Err() != nil {
		return false
	}
	u.busy.Add(1)
	return true
}

func (u *upstream) leave() { u.busy.Done() }

// retire returns a channel that is closed when the last request has left.
func (u *upstream) retire() <-chan struct{} {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.stopTaking()
	drained := make(chan struct{})
	go func() {
		u.busy.Wait()
		close(drained)
	}()
	return drained
}

// way is how one kind of request gets to a slot.
type way struct {
	*upstream
	vouch bool
	// patient is for users, whose watches are kept until they can go on at the next slot.
	patient bool
	// supervisor leads to k3s's own server, and always vouches.
	supervisor bool
}

func (w way) RoundTrip(r *http.Request) (*http.Response, error) {
	if w.supervisor {
		return w.upstream.supervisor.RoundTrip(r)
	}
	t, isWatch := w.plain, watchend.IsWatch(r)
	if w.vouch {
		t = w.vouched
	}
	transport := t.http1
	if isWatch {
		transport = t.http2
	}
	var (
		resp *http.Response
		err  error
	)
	if time.Since(w.made) < warmupTime {
		resp, err = retryWhileCacheFills(transport, r)
	} else {
		resp, err = transport.RoundTrip(r)
	}
	if err == nil && isWatch && resp.StatusCode == http.StatusOK {
		w.watches.Add(resp, w.patient)
	}
	return resp, err
}

// asKeeper returns the settings for the keeper's own requests.
func asKeeper(vouching http.RoundTripper) *rest.Config {
	return &rest.Config{
		Host: "https://slot", QPS: -1, WarningHandler: rest.NoWarnings{},
		Transport: transport.NewAuthProxyRoundTripper(k3s.KeeperUser, "", []string{"system:masters"}, nil, vouching),
	}
}

func (u *upstream) close() {
	for _, t := range []*http.Transport{u.vouched.http1, u.vouched.http2, u.plain.http1, u.plain.http2, u.supervisor} {
		t.CloseIdleConnections()
	}
}

// ownTransport vouches for each request, and holds it while there is no slot.
type ownTransport struct{ current *latest.Value[*upstream] }

func (t ownTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	to, err := t.current.Await(r.Context(), func(u *upstream) bool { return u != nil && u.enter() })
	if err != nil {
		return nil, err
	}
	resp, err := way{upstream: to, vouch: true}.RoundTrip(r)
	if err != nil {
		to.leave()
		return nil, err
	}
	resp.Body = leaving{resp.Body, sync.OnceFunc(to.leave)}
	return resp, nil
}

type leaving struct {
	io.ReadCloser
	leave func()
}

func (l leaving) Close() error {
	defer l.leave()
	return l.ReadCloser.Close()
}
