package pki

import (
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"testing"

	"github.com/stretchr/testify/require"
)

// The fuzzed input is the DER inside the PEM block.
func FuzzARequestThatIsAcceptedCanBeSigned(f *testing.F) {
	ca, err := NewCA("test")
	require.NoError(f, err)
	request, err := NewRequest()
	require.NoError(f, err)
	for _, text := range []string{request.Cert, request.Key, ca.Cert} {
		block, _ := pem.Decode([]byte(text))
		f.Add(block.Bytes)
	}
	f.Fuzz(func(t *testing.T, der []byte) {
		public, err := ParseRequest(string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der})))
		if err != nil {
			require.NotContains(t, err.Error(), "\n")
			return
		}
		signed, err := ca.Sign(Leaf{Name: "user"}, public)
		require.NoError(t, err)
		block, _ := pem.Decode([]byte(signed))
		cert, err := x509.ParseCertificate(block.Bytes)
		require.NoError(t, err)
		require.True(t, public.(interface{ Equal(crypto.PublicKey) bool }).Equal(cert.PublicKey))
	})
}
