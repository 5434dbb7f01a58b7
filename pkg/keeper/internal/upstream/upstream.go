// Package upstream holds the keeper's connections to a slot, and counts the requests that use them. The lifecycle
// creates an Upstream for each slot and publishes it in a Route, and the proxy sends requests to it.
package upstream

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
	"time"

	"slipway.dev/slipway/pkg/internal/network/watchend"
)

// Dialer connects to a slot.
type Dialer interface {
	DialAPI(ctx context.Context, network, address string) (net.Conn, error)
	DialSupervisor(ctx context.Context, network, address string) (net.Conn, error)
	TLS(trustHeaders bool) *tls.Config
}

// Upstream holds the connections to one slot. It is safe for concurrent use.
type Upstream struct {
	// Watches are the open watches on the slot.
	Watches *watchend.Set
	// Retired is done once Retire has been called.
	Retired context.Context

	// The apiserver believes identity headers only on the trusted connections. Requests that the keeper has not
	// authenticated never share those.
	trusted, untrusted transports
	supervisor         *http.Transport
	createdAt          time.Time

	// mu orders Acquire and Retire, so that no request is counted after the wait for inFlight has begun.
	mu          sync.Mutex
	markRetired context.CancelFunc
	inFlight    sync.WaitGroup
}

// transports holds a connection pool for each protocol. HTTP/1.1 is faster, and only it can be upgraded. HTTP/2 lets
// any number of watches share a connection.
type transports struct{ http1, http2 *http.Transport }

// New returns an Upstream that has no connection yet.
func New(dialer Dialer) *Upstream {
	newTransport := func(trustHeaders, http2 bool) *http.Transport {
		protocols := &http.Protocols{}
		protocols.SetHTTP1(!http2)
		protocols.SetHTTP2(http2)
		return &http.Transport{
			DialContext:         dialer.DialAPI,
			TLSClientConfig:     dialer.TLS(trustHeaders),
			Protocols:           protocols,
			DisableCompression:  true,
			MaxIdleConnsPerHost: 256,
			// This is below the apiserver's 90 s, so that the apiserver never closes a connection as it is reused.
			IdleConnTimeout: time.Minute,
			// A client that does not read its watch must not stall the other watches on the connection.
			HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: 256 << 10},
		}
	}
	u := &Upstream{
		Watches:    watchend.NewSet(),
		trusted:    transports{http1: newTransport(true, false), http2: newTransport(true, true)},
		untrusted:  transports{http1: newTransport(false, false), http2: newTransport(false, true)},
		supervisor: newTransport(true, false),
		createdAt:  time.Now(),
	}
	u.supervisor.DialContext = dialer.DialSupervisor
	u.Retired, u.markRetired = context.WithCancel(context.Background())
	return u
}

// Acquire counts a request until Release is called. It returns false if the Upstream is nil or retired.
func (u *Upstream) Acquire() bool {
	if u == nil {
		return false
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.Retired.Err() != nil {
		return false
	}
	u.inFlight.Add(1)
	return true
}

// Release ends a request that Acquire has counted.
func (u *Upstream) Release() { u.inFlight.Done() }

// Retire makes Acquire fail from now on. The channel is closed when the last request has been released.
func (u *Upstream) Retire() (drained <-chan struct{}) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.markRetired()
	done := make(chan struct{})
	go func() {
		u.inFlight.Wait()
		close(done)
	}()
	return done
}

// Close closes the idle connections.
func (u *Upstream) Close() {
	all := []*http.Transport{u.trusted.http1, u.trusted.http2, u.untrusted.http1, u.untrusted.http2, u.supervisor}
	for _, transport := range all {
		transport.CloseIdleConnections()
	}
}

// Transport is the http.RoundTripper for one kind of request to a slot.
type Transport struct {
	Upstream *Upstream
	// TrustHeaders makes the apiserver believe the request's identity headers.
	TrustHeaders bool
	// AwaitBookmark keeps a watch open during a roll until its client can resume it at the next slot.
	AwaitBookmark bool
	// ToSupervisor sends the request to k3s's supervisor, and not to the apiserver. It implies TrustHeaders.
	ToSupervisor bool
}

// RoundTrip implements http.RoundTripper.
func (t *Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	u := t.Upstream
	if t.ToSupervisor {
		return u.supervisor.RoundTrip(r)
	}

	pools := u.untrusted
	if t.TrustHeaders {
		pools = u.trusted
	}
	pool := pools.http1
	isWatch := watchend.IsWatch(r)
	if isWatch {
		pool = pools.http2
	}

	resp, err := u.roundTripWithWarmup(pool, r)
	if err == nil && isWatch && resp.StatusCode == http.StatusOK {
		u.Watches.Add(resp, t.AwaitBookmark)
	}
	return resp, err
}
