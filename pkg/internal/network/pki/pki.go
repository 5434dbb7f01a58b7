// Package pki creates certificate authorities and the certificates that they sign.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"encoding/pem"
	"fmt"
	"net"
	"time"

	"k8s.io/client-go/util/keyutil"
)

const (
	caLifetime = 10 * 365 * 24 * time.Hour
	// clockSkew lets a peer whose clock is behind accept a new certificate.
	clockSkew = 5 * time.Minute
)

// Pair is a certificate and its private key, in PEM.
type Pair struct {
	Cert string `json:"cert"`
	Key  string `json:"key"`
}

// Leaf describes a certificate to sign. It is a server certificate if it has Hosts, and otherwise a client's.
type Leaf struct {
	Name   string
	Groups []string
	// Hosts are DNS names and IP addresses.
	Hosts []string
	// NotAfter is capped at the CA's expiry, which is also the default.
	NotAfter time.Time
}

// NewCA returns a self-signed CA.
func NewCA(name string) (Pair, error) {
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		NotBefore:             time.Now().Add(-clockSkew),
		NotAfter:              time.Now().Add(caLifetime),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		BasicConstraintsValid: true,
		IsCA:                  true,
	}
	return withNewKey(func(key crypto.Signer) (string, error) { return sign(template, template, key.Public(), key) })
}

// Issue returns a certificate signed by ca, with a new key.
func (ca Pair) Issue(leaf Leaf) (Pair, error) {
	return withNewKey(func(key crypto.Signer) (string, error) { return ca.Sign(leaf, key.Public()) })
}

// Sign returns a certificate for a public key, signed by ca, in PEM.
func (ca Pair) Sign(leaf Leaf, public crypto.PublicKey) (string, error) {
	parent, err := ca.TLS()
	if err != nil {
		return "", err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: leaf.Name, Organization: leaf.Groups},
		NotBefore:   time.Now().Add(-clockSkew),
		NotAfter:    leaf.NotAfter,
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	if leaf.NotAfter.IsZero() || leaf.NotAfter.After(parent.Leaf.NotAfter) {
		template.NotAfter = parent.Leaf.NotAfter
	}
	if len(leaf.Hosts) > 0 {
		template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	}
	for _, host := range leaf.Hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return sign(template, parent.Leaf, public, parent.PrivateKey)
}

// IssueTLS is Issue for a certificate that stays in memory.
func (ca Pair) IssueTLS(leaf Leaf) (tls.Certificate, error) {
	p, err := ca.Issue(leaf)
	if err != nil {
		return tls.Certificate{}, err
	}
	return p.TLS()
}

// TLS parses the pair.
func (ca Pair) TLS() (tls.Certificate, error) {
	c, err := tls.X509KeyPair([]byte(ca.Cert), []byte(ca.Key))
	if err != nil {
		return c, fmt.Errorf("parse key pair: %w", err)
	}
	return c, nil
}

// Pool returns a pool that trusts only ca.
func (ca Pair) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM([]byte(ca.Cert))
	return pool
}

// Fingerprint identifies one certificate.
type Fingerprint string

// FingerprintOf returns the SHA-256 of cert.
func FingerprintOf(cert *x509.Certificate) Fingerprint {
	sum := sha256.Sum256(cert.Raw)
	return Fingerprint(hex.EncodeToString(sum[:]))
}

// withNewKey generates a key, and pairs it with the certificate or request, in PEM, that certify returns for it.
func withNewKey(certify func(crypto.Signer) (string, error)) (Pair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Pair{}, err
	}
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	if err != nil {
		return Pair{}, err
	}
	cert, err := certify(key)
	return Pair{Cert: cert, Key: string(keyPEM)}, err
}

func sign(template, parent *x509.Certificate, public crypto.PublicKey, key crypto.PrivateKey) (string, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, parent, public, key)
	if err != nil {
		return "", fmt.Errorf("sign certificate for %s: %w", template.Subject.CommonName, err)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})), nil
}
