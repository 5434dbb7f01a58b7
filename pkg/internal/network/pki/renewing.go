package pki

import (
	"cmp"
	"crypto/tls"
	"slices"
	"sync"
	"time"
)

// Year is the lifetime of a serving certificate, unless the operator says otherwise.
const Year = 365 * 24 * time.Hour

// RenewAt returns when two thirds of a lifetime have passed. It goes by the wall clock, which unlike a
// timer runs on while the host is suspended.
func RenewAt(issued time.Time, lifetime time.Duration) time.Time {
	return issued.Round(0).Add(cmp.Or(lifetime, Year) / 3 * 2)
}

// Renewing is a server's certificate, whose key never leaves this process. The zero value is ready.
type Renewing struct {
	mu       sync.Mutex
	ca       string
	hosts    []string
	lifetime time.Duration
	issued   time.Time
	cert     *tls.Certificate
}

// Get issues a new certificate if the last is old, or was asked for otherwise. No lifetime is a Year.
func (r *Renewing) Get(ca Pair, name string, hosts []string, lifetime time.Duration) (*tls.Certificate, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if now := time.Now(); r.cert == nil || r.ca != ca.Cert || !slices.Equal(r.hosts, hosts) || r.lifetime != lifetime || !now.Before(RenewAt(r.issued, lifetime)) {
		cert, err := ca.IssueTLS(Leaf{Name: name, Hosts: hosts, NotAfter: now.Add(cmp.Or(lifetime, Year))})
		if err != nil {
			return nil, err
		}
		r.cert, r.ca, r.hosts, r.lifetime, r.issued = &cert, ca.Cert, hosts, lifetime, now
	}
	return r.cert, nil
}
