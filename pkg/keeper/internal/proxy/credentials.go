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
	// valid is done when the credential expires or is removed from the list.
	valid  context.Context
	revoke context.CancelFunc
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
			cred.valid, cred.revoke = context.WithDeadline(context.Background(), entry.Expires)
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
	// Check the clock, and not cred.valid: a timer does not run while the host is suspended.
	if cred == nil || !time.Now().Before(cred.Expires) {
		return nil
	}
	return cred
}
