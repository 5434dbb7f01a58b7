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
	// maxTrackedSources bounds the memory that unauthenticated clients can use up.
	maxTrackedSources = 10_000
)

// Source returns the key under which an address is limited: an IPv4 address, or an IPv6 /64.
func Source(addr netip.Addr) netip.Addr {
	if addr = addr.Unmap(); addr.Is6() {
		return netip.PrefixFrom(addr, 64).Masked().Addr()
	}
	return addr
}

// LoginLimiter rate-limits failed logins by source. It is consulted only after a login has failed, because all of a
// mount's users come from kcp's one address, and valid ones must not be locked out. The zero value is ready to use.
type LoginLimiter struct {
	mu       sync.Mutex
	bySource *lru.Cache
}

// Record records a failed login. Once the source is over its limit, it returns a 429 to send instead of the failure.
func (l *LoginLimiter) Record(addr netip.Addr) *apierrors.StatusError {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.bySource == nil {
		l.bySource = lru.New(maxTrackedSources)
	}
	limiter, found := l.bySource.Get(Source(addr))
	if !found {
		limiter = rate.NewLimiter(failuresPerSecond, failureBurst)
		l.bySource.Add(Source(addr), limiter)
	}
	if limiter.(*rate.Limiter).Allow() {
		return nil
	}
	return apierrors.NewTooManyRequests("too many failed logins from this address: check the credential", 1)
}

// ReleaseOnClose wraps conn so that each Close also calls release, which therefore has to be idempotent.
func ReleaseOnClose(conn net.Conn, release func()) net.Conn { return releasingConn{conn, release} }

type releasingConn struct {
	net.Conn
	release func()
}

func (c releasingConn) Close() error {
	c.release()
	return c.Conn.Close()
}

// RemoteIP returns the IP address in a request's RemoteAddr.
func RemoteIP(remoteAddr string) netip.Addr {
	peer, _ := netip.ParseAddrPort(remoteAddr)
	return peer.Addr().WithZone("").Unmap()
}
