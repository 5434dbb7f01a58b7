package front

import (
	"crypto/tls"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/network/pki"
)

func TestAnUnknownChainIsAnchoredAtItsLastCertificate(t *testing.T) {
	ca, err := pki.NewCA("the operator's")
	require.NoError(t, err)
	leaf, err := ca.Issue(pki.Leaf{Name: "front", Hosts: []string{"front.example.test"}})
	require.NoError(t, err)

	for chain, want := range map[string]string{leaf.Cert + ca.Cert: ca.Cert, leaf.Cert: leaf.Cert} {
		cert, err := tls.X509KeyPair([]byte(chain), []byte(leaf.Key))
		require.NoError(t, err)
		anchor, err := trustAnchor(&cert)
		require.NoError(t, err)
		require.Equal(t, want, string(anchor))
	}
}
