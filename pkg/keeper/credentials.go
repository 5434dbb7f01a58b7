package keeper

import (
	"context"
	"crypto/x509"
	"sync"
	"time"

	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/state"
)

// credentials is the list of user certificates that count. A certificate is known by its hash, and
// TLS has proved that the client holds its key, so there is no chain left to check.
type credentials struct {
	mu     sync.RWMutex
	listed map[pki.Fingerprint]*credential
}

type credential struct {
	state.Credential
	// valid ends when the credential expires or is taken off the list.
	valid  context.Context
	revoke context.CancelFunc
}

func (c *credentials) replace(list []state.Credential) {
	c.mu.Lock()
	defer c.mu.Unlock()
	next := make(map[pki.Fingerprint]*credential, len(list))
	for _, entry := range list {
		kept, ok := c.listed[entry.Fingerprint]
		if !ok || !kept.Expires.Equal(entry.Expires) {
			kept = &credential{Credential: entry}
			kept.valid, kept.revoke = context.WithDeadline(context.Background(), entry.Expires)
		}
		next[entry.Fingerprint] = kept
	}
	for fingerprint, old := range c.listed {
		if next[fingerprint] != old {
			old.revoke()
		}
	}
	c.listed = next
}

// find returns nil for a certificate that does not count.
func (c *credentials) find(cert *x509.Certificate) *credential {
	c.mu.RLock()
	defer c.mu.RUnlock()
	found := c.listed[pki.FingerprintOf(cert)]
	// The clock, and not only the context: a timer does not run while the host is suspended.
	if found == nil || !time.Now().Before(found.Expires) {
		return nil
	}
	return found
}
