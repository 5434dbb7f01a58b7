package proxy

import (
	"context"
	"crypto/x509"
	"sync"
	"time"

	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/state"
)

// credentials is the list of valid user certificates. A certificate is identified by its hash, and TLS has proved that
// the client holds its key, so there is no chain to verify. The zero value is an empty list.
type credentials struct {
	mu            sync.RWMutex
	byFingerprint map[pki.Fingerprint]*credential
}

type credential struct {
	state.Credential
	// untilRevoked is done once the credential has been revoked.
	untilRevoked context.Context
	revoke       context.CancelFunc
}

// requestContext returns a context for a request, which ends when the credential expires or is revoked.
func (c *credential) requestContext(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithDeadline(ctx, c.Expires)
	stop := context.AfterFunc(c.untilRevoked, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// replace sets the list, and revokes the credentials that are not in it.
func (c *credentials) replace(list []state.Credential) {
	c.mu.Lock()
	defer c.mu.Unlock()
	next := make(map[pki.Fingerprint]*credential, len(list))
	for _, entry := range list {
		cred, ok := c.byFingerprint[entry.Fingerprint]
		if !ok || !cred.Expires.Equal(entry.Expires) {
			cred = &credential{Credential: entry}
			cred.untilRevoked, cred.revoke = context.WithCancel(context.Background())
		}
		next[entry.Fingerprint] = cred
	}
	for fingerprint, old := range c.byFingerprint {
		if next[fingerprint] != old {
			old.revoke()
		}
	}
	c.byFingerprint = next
}

// find returns nil for a certificate that is unknown or has expired.
func (c *credentials) find(cert *x509.Certificate) *credential {
	c.mu.RLock()
	defer c.mu.RUnlock()
	cred := c.byFingerprint[pki.FingerprintOf(cert)]
	// Check the clock, and not cred.untilRevoked: a timer does not run while the host is suspended.
	if cred == nil || !time.Now().Before(cred.Expires) {
		return nil
	}
	return cred
}

// signerBackdate is how long before its issue Kubernetes makes a certificate valid.
const signerBackdate = 5 * time.Minute

// clusterSigned decides on the certificates of the cluster's own CertificateSigningRequests. The keeper has no list of
// those, so they can only be revoked all at once.
type clusterSigned struct {
	mu        sync.Mutex
	revokedAt time.Time
	// untilRevoked is done when revokedAt changes.
	untilRevoked context.Context
	revoke       context.CancelFunc
}

// revokeBefore revokes the certificates that were issued until the given time.
func (c *clusterSigned) revokeBefore(t time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.untilRevoked != nil && t.Equal(c.revokedAt) {
		return
	}
	if c.untilRevoked != nil {
		c.revoke()
	}
	c.revokedAt = t
	c.untilRevoked, c.revoke = context.WithCancel(context.Background())
}

// admit returns the credential of a certificate whose signature has been verified, or nil if it has been revoked.
func (c *clusterSigned) admit(cert *x509.Certificate) *credential {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !cert.NotBefore.Add(signerBackdate).After(c.revokedAt) {
		return nil
	}
	identity := state.Credential{User: cert.Subject.CommonName, Groups: cert.Subject.Organization}
	identity.Expires = cert.NotAfter
	return &credential{Credential: identity, untilRevoked: c.untilRevoked}
}
