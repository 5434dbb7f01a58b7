// Package tokens tells, with no apiserver, whether a bearer token is worth waking a cluster for.
//
// It checks the signature and the dates. The apiserver then judges the token in full.
package tokens

import (
	"context"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"k8s.io/client-go/util/keyutil"

	"slipway.dev/slipway/apis/v1alpha1"
)

const (
	fetchTimeout = 10 * time.Second
	// keysTTL bounds how often strangers can make the keeper call an issuer.
	keysTTL     = 10 * time.Second
	maxDocument = 1 << 20
	maxSubject  = 200
)

// ErrInvalid means that no key of the cluster's or its issuer's has signed the token, or that it has expired.
var ErrInvalid = errors.New("the token is not valid")

var algorithms = []jose.SignatureAlgorithm{jose.RS256, jose.RS384, jose.RS512, jose.ES256, jose.ES384, jose.ES512, jose.PS256, jose.PS384, jose.PS512}

// Subject names the holder of a token that the apiserver has accepted.
func Subject(token string) string {
	var claims jwt.Claims
	if parsed, err := jwt.ParseSigned(token, algorithms); err != nil || parsed.UnsafeClaimsWithoutVerification(&claims) != nil || claims.Subject == "" {
		return "the holder of a token"
	}
	return strings.ToValidUTF8(claims.Subject[:min(len(claims.Subject), maxSubject)], "")
}

// Checker checks one cluster's tokens.
type Checker struct {
	// Dial leads to an OIDC issuer.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)

	mu      sync.Mutex
	issuer  string
	fetched time.Time
	keys    jose.JSONWebKeySet
	err     error
}

// Check returns nil, ErrInvalid, or why the issuer's keys cannot be had. oidc may be nil.
func (c *Checker) Check(ctx context.Context, token, serviceAccountKey string, oidc *v1alpha1.OIDC) error {
	var claims jwt.Claims
	parsed, err := jwt.ParseSigned(token, algorithms)
	if err != nil || parsed.UnsafeClaimsWithoutVerification(&claims) != nil || claims.Validate(jwt.Expected{}) != nil {
		return ErrInvalid
	}
	private, err := keyutil.ParsePrivateKeyPEM([]byte(serviceAccountKey))
	if signer, ok := private.(crypto.Signer); err == nil && ok && parsed.Claims(signer.Public()) == nil {
		return nil
	}
	if oidc == nil || claims.Issuer != oidc.IssuerURL || !claims.Audience.Contains(oidc.ClientID) {
		return ErrInvalid
	}
	keys, err := c.keysOf(ctx, oidc)
	if err != nil {
		return err
	}
	for _, key := range keys.Keys {
		if parsed.Claims(key.Key) == nil {
			return nil
		}
	}
	return ErrInvalid
}

func (c *Checker) keysOf(ctx context.Context, oidc *v1alpha1.OIDC) (jose.JSONWebKeySet, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.issuer != oidc.IssuerURL || time.Since(c.fetched) > keysTTL {
		// Not the caller's context: others get this result too.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), fetchTimeout)
		defer cancel()
		c.keys, c.err = c.fetch(ctx, oidc)
		c.issuer, c.fetched = oidc.IssuerURL, time.Now()
	}
	return c.keys, c.err
}

func (c *Checker) fetch(ctx context.Context, oidc *v1alpha1.OIDC) (keys jose.JSONWebKeySet, err error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if oidc.CertificateAuthority != "" {
		config.RootCAs = x509.NewCertPool()
		config.RootCAs.AppendCertsFromPEM([]byte(oidc.CertificateAuthority))
	}
	client := &http.Client{Transport: &http.Transport{DialContext: c.Dial, TLSClientConfig: config, DisableKeepAlives: true}}
	var discovery struct {
		Keys string `json:"jwks_uri"`
	}
	if err := get(ctx, client, strings.TrimSuffix(oidc.IssuerURL, "/")+"/.well-known/openid-configuration", &discovery); err != nil {
		return keys, err
	}
	err = get(ctx, client, discovery.Keys, &keys)
	return keys, err
}

func get(ctx context.Context, client *http.Client, url string, into any) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answers %s", url, resp.Status)
	}
	return json.NewDecoder(io.LimitReader(resp.Body, maxDocument)).Decode(into)
}
