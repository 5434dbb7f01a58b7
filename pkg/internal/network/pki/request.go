package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
)

// NewRequest returns a new key. The Pair's Cert holds a certificate request for it, and not a certificate.
func NewRequest() (Pair, error) {
	return withNewKey(func(key crypto.Signer) (string, error) {
		der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key)
		return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der})), err
	})
}

// ParseRequest verifies a certificate request in PEM, and returns its public key. An error's text continues a sentence
// that starts with the name of the request.
func ParseRequest(text string) (crypto.PublicKey, error) {
	block, _ := pem.Decode([]byte(text))
	if block == nil {
		return nil, errors.New("is not PEM")
	}
	request, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return nil, errors.New("is not a PKCS #10 request")
	}

	var usable bool
	switch key := request.PublicKey.(type) {
	case *rsa.PublicKey:
		usable = key.N.BitLen() >= 2048 && key.N.BitLen() <= 8192
	case *ecdsa.PublicKey:
		usable = key.Params().BitSize >= 256
	case ed25519.PublicKey:
		usable = true
	}
	if !usable {
		return nil, errors.New("needs a key that is RSA of 2048 to 8192 bits, ECDSA of 256 or more, or Ed25519")
	}
	if err := request.CheckSignature(); err != nil {
		return nil, fmt.Errorf("is not signed by its own key (%w)", err)
	}
	return request.PublicKey, nil
}
