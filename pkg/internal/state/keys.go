package state

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"strings"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/util/keyutil"

	"slipway.dev/slipway/pkg/internal/network/pki"
)

// SecretsKeySize is the length of Keys.SecretsKey, in bytes.
const SecretsKeySize = 32

// Keys are a cluster's secrets. Together with the datastore, they are all that is needed to run the cluster.
type Keys struct {
	// AccessCA signs users' certificates. No sandbox sees its key.
	AccessCA pki.Pair `json:"accessCA"`
	// ServerCA is the authority that clients trust.
	ServerCA pki.Pair `json:"serverCA"`
	// ClientCA signs the certificates of the cluster's own components.
	ClientCA pki.Pair `json:"clientCA"`
	// RequestHeaderCA signs the certificates of the proxies that the apiserver trusts to name a user.
	RequestHeaderCA pki.Pair `json:"requestHeaderCA"`
	// ServiceAccountKey signs service-account tokens, in PEM.
	ServiceAccountKey string `json:"serviceAccountKey"`
	// SecretsKey encrypts Secrets in the datastore.
	SecretsKey []byte `json:"secretsKey"`
	// Token is k3s's server token, which encrypts its own copy of the authorities.
	Token string `json:"token"`
}

// authoritySuffix is followed by the cluster's id, in the name of each of its authorities.
const authoritySuffix = "-ca@"

// ClaimedIssuer returns the cluster whose authority a certificate names as its issuer. It verifies nothing.
func ClaimedIssuer(cert *x509.Certificate) (_ ID, ok bool) {
	_, text, _ := strings.Cut(cert.Issuer.CommonName, authoritySuffix)
	id, err := ParseID(text)
	return id, err == nil
}

// NewKeys returns the keys for a new cluster.
func NewKeys(id ID) (*Keys, error) { return newKeys(id, newSigner) }

// NewKeysAhead returns a NewKeys that always has the next RSA key ready, because one takes a tenth of a second.
func NewKeysAhead() func(ID) (*Keys, error) {
	type promise = func() (*rsa.PrivateKey, error)
	start := func() *promise {
		signer := sync.OnceValues(newSigner)
		go func() { _, _ = signer() }() // its user gets the result
		return &signer
	}
	var next atomic.Pointer[promise]
	next.Store(start())
	return func(id ID) (*Keys, error) { return newKeys(id, *next.Swap(start())) }
}

// newSigner uses RSA, because some clouds accept no other signature on a federated service-account token.
func newSigner() (*rsa.PrivateKey, error) { return rsa.GenerateKey(rand.Reader, 2048) }

func newKeys(id ID, getSigner func() (*rsa.PrivateKey, error)) (*Keys, error) {
	keys := &Keys{SecretsKey: make([]byte, SecretsKeySize), Token: rand.Text() + rand.Text()}
	rand.Read(keys.SecretsKey)
	for name, ca := range map[string]*pki.Pair{
		"access": &keys.AccessCA, "server": &keys.ServerCA, "client": &keys.ClientCA,
		"request-header": &keys.RequestHeaderCA,
	} {
		var err error
		if *ca, err = pki.NewCA("slipway-" + name + authoritySuffix + string(id)); err != nil {
			return nil, err
		}
	}
	signer, err := getSigner()
	if err != nil {
		return nil, err
	}
	signerPEM, err := keyutil.MarshalPrivateKeyToPEM(signer)
	keys.ServiceAccountKey = string(signerPEM)
	return keys, err
}
