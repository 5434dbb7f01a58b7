package pki

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestARequestIsSignedForItsOwnKey(t *testing.T) {
	ca, err := NewCA("test")
	require.NoError(t, err)
	request, err := NewRequest()
	require.NoError(t, err)
	for _, text := range []string{request.Cert, "a note\n" + strings.ReplaceAll(request.Cert, "\n", "\r\n")} {
		public, err := ParseRequest(text)
		require.NoError(t, err)
		cert, err := ca.Sign(Leaf{Name: "user"}, public)
		require.NoError(t, err)
		_, err = Pair{Cert: cert, Key: request.Key}.TLS()
		require.NoError(t, err)
	}

	block, _ := pem.Decode([]byte(request.Cert))
	block.Bytes[len(block.Bytes)-1]++
	_, err = ParseRequest(string(pem.EncodeToMemory(block)))
	require.ErrorContains(t, err, "not signed by its own key")

	weak, err := rsa.GenerateKey(rand.Reader, 1024)
	require.NoError(t, err)
	block.Bytes, err = x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, weak)
	require.NoError(t, err)
	_, err = ParseRequest(string(pem.EncodeToMemory(block)))
	require.ErrorContains(t, err, "RSA of 2048")
}
