package pki

import (
	"cmp"
	"crypto/tls"
	"slices"
	"sync"
	"time"
)

// DefaultLifetime is the lifetime of a serving certificate, unless the operator says otherwise.
const DefaultLifetime = 365 * 24 * time.Hour

// RenewAt returns when two thirds of a lifetime have passed. The result has no monotonic reading, because only the wall
// clock advances while the host is suspended.
func RenewAt(issued time.Time, lifetime time.Duration) time.Time {
	return issued.Round(0).Add(cmp.Or(lifetime, DefaultLifetime) / 3 * 2)
}

// RenewingCert caches a serving certificate, whose key never leaves this process. The zero value is ready to use.
type RenewingCert struct {
	mu       sync.Mutex
	ca       string
	hosts    []string
	lifetime time.Duration
	renewAt  time.Time
	cert     *tls.Certificate
}

// Get returns the cached certificate. It issues a new one if that is due for renewal, or if ca, hosts or lifetime have
// changed. A zero lifetime means one year.
func (r *RenewingCert) Get(ca Pair, name string, hosts []string, lifetime time.Duration) (*tls.Certificate, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	unchanged := r.ca == ca.Cert && slices.Equal(r.hosts, hosts) && r.lifetime == lifetime
	if unchanged && now.Before(r.renewAt) {
		return r.cert, nil
	}

	cert, err := ca.IssueTLS(Leaf{Name: name, Hosts: hosts, NotAfter: now.Add(cmp.Or(lifetime, DefaultLifetime))})
	if err != nil {
		return nil, err
	}
	r.ca, r.hosts, r.lifetime = ca.Cert, hosts, lifetime
	r.cert = &cert
	r.renewAt = RenewAt(now, lifetime)
	return r.cert, nil
}
