package pki

import (
	"crypto/tls"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/bubble"
)

func TestACertificateIsReissuedWhenItIsDueOrItsHostsChange(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		ca, err := NewCA("test")
		require.NoError(t, err)
		var cache RenewingCert
		get := func(host string) *tls.Certificate {
			cert, err := cache.Get(ca, "server", []string{host}, 3*time.Hour)
			require.NoError(t, err)
			return cert
		}

		first := get("a.invalid")
		time.Sleep(2*time.Hour - time.Second) // the bubble's clock
		require.Same(t, first, get("a.invalid"))
		time.Sleep(time.Second)
		require.NotSame(t, first, get("a.invalid"))
		require.Equal(t, []string{"b.invalid"}, get("b.invalid").Leaf.DNSNames)
	})
}
