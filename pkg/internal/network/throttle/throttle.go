// Package throttle holds the limits that every route shares.
package throttle

import (
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/lru"
)

const (
	// MaxHeaderBytes leaves room for an ID token with hundreds of groups.
	MaxHeaderBytes = 64 << 10
	// HandshakeTimeout bounds a ClientHello, the rest of a TLS handshake, and a request's headers.
	HandshakeTimeout = 10 * time.Second

	failureBurst      = 200
	failuresPerSecond = 10
	// remembered bounds the memory that strangers can take.
	remembered = 10_000
)

// Source returns what is counted as one client: an IPv4 address, or an IPv6 /64.
func Source(addr netip.Addr) netip.Addr {
	if addr = addr.Unmap(); addr.Is6() {
		return netip.PrefixFrom(addr, 64).Masked().Addr()
	}
	return addr
}

// Failures counts failed logins. It is asked only about a request that has failed, because all of a
// mount's users come from kcp's one address. The zero value is ready.
type Failures struct {
	mu       sync.Mutex
	bySource *lru.Cache
}

// Count returns the answer to give in place of the failure's own, or nil while there have been few.
func (f *Failures) Count(addr netip.Addr) *apierrors.StatusError {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.bySource == nil {
		f.bySource = lru.New(remembered)
	}
	limiter, known := f.bySource.Get(Source(addr))
	if !known {
		limiter = rate.NewLimiter(failuresPerSecond, failureBurst)
		f.bySource.Add(Source(addr), limiter)
	}
	if limiter.(*rate.Limiter).Allow() {
		return nil
	}
	return apierrors.NewTooManyRequests("too many failed logins from this address: check the credential", 1)
}

// Counter counts what each key holds at once. The zero value is ready.
type Counter[K comparable] struct {
	mu   sync.Mutex
	held map[K]int
}

// Take returns a function that gives the place back, and may be called more than once. It returns
// nil if key holds limit already. A limit of zero is none.
func (c *Counter[K]) Take(key K, limit int) (release func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if limit > 0 && c.held[key] >= limit {
		return nil
	}
	if c.held == nil {
		c.held = map[K]int{}
	}
	c.held[key]++
	return sync.OnceFunc(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.held[key]--; c.held[key] == 0 {
			delete(c.held, key)
		}
	})
}

// Counted returns conn, which calls release when it is closed.
func Counted(conn net.Conn, release func()) net.Conn { return countedConn{conn, release} }

type countedConn struct {
	net.Conn
	release func()
}

func (c countedConn) Close() error {
	c.release()
	return c.Conn.Close()
}

// Peer returns the address in a RemoteAddr.
func Peer(remoteAddr string) netip.Addr {
	peer, _ := netip.ParseAddrPort(remoteAddr)
	return peer.Addr().WithZone("").Unmap()
}
