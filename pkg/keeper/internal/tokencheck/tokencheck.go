// Package tokencheck decides, without an apiserver, whether a bearer token is worth waking a cluster for.
//
// It checks only the signature and the dates. Once the cluster is awake, the apiserver authenticates the token in full.
package tokencheck

import (
	"context"
	"crypto"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/json"
	"github.com/go-jose/go-jose/v4/jwt"
	"k8s.io/client-go/util/keyutil"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/network/pki"
)

const (
	fetchTimeout = 10 * time.Second
	// keysTTL bounds how often unauthenticated callers can make the keeper call an issuer.
	keysTTL         = 10 * time.Second
	maxResponseSize = 1 << 20
	maxSubject      = 200
)

// ErrInvalid means that a token has expired, or is signed by neither the cluster nor its OIDC issuer.
var ErrInvalid = errors.New("the token is not valid")

var algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.ES256, jose.ES384, jose.ES512, jose.PS256, jose.PS384, jose.PS512,
}

// parseUnverified reads a token's claims, and does not check its signature.
func parseUnverified(token string) (parsed *jwt.JSONWebToken, claims jwt.Claims, err error) {
	if parsed, err = jwt.ParseSigned(token, algorithms); err == nil {
		err = parsed.UnsafeClaimsWithoutVerification(&claims)
	}
	return parsed, claims, err
}

// Subject names the holder of a token. It verifies nothing, so pass only a token that the apiserver has accepted.
func Subject(token string) string {
	_, claims, err := parseUnverified(token)
	if err != nil || claims.Subject == "" {
		return "the holder of a token"
	}
	return strings.ToValidUTF8(claims.Subject[:min(len(claims.Subject), maxSubject)], "")
}

// Checker checks one cluster's tokens.
type Checker struct {
	// Dial connects to an OIDC issuer.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)

	// mu guards the cached result of the last fetch of an issuer's keys.
	mu        sync.Mutex
	issuer    string
	fetchTime time.Time
	keys      jose.JSONWebKeySet
	err       error
}

// Check returns nil, ErrInvalid, or the error from fetching the OIDC issuer's keys. oidc may be nil.
func (c *Checker) Check(ctx context.Context, token, serviceAccountKey string, oidc *v1alpha1.OIDC) error {
	parsed, claims, err := parseUnverified(token)
	if err != nil || claims.Validate(jwt.Expected{}) != nil {
		return ErrInvalid
	}
	private, _ := keyutil.ParsePrivateKeyPEM([]byte(serviceAccountKey)) // a key that cannot be read is nil
	if signer, ok := private.(crypto.Signer); ok && parsed.Claims(signer.Public()) == nil {
		return nil
	}

	if oidc == nil || claims.Issuer != oidc.IssuerURL || !claims.Audience.Contains(oidc.ClientID) {
		return ErrInvalid
	}
	keys, err := c.cachedKeys(ctx, oidc)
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

func (c *Checker) cachedKeys(ctx context.Context, oidc *v1alpha1.OIDC) (jose.JSONWebKeySet, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.issuer != oidc.IssuerURL || time.Since(c.fetchTime) > keysTTL {
		// Other callers get this result too, so this caller must not be able to cancel the fetch.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), fetchTimeout)
		defer cancel()
		c.keys, c.err = c.fetchKeys(ctx, oidc)
		c.issuer = oidc.IssuerURL
		c.fetchTime = time.Now()
	}
	return c.keys, c.err
}

func (c *Checker) fetchKeys(ctx context.Context, oidc *v1alpha1.OIDC) (keys jose.JSONWebKeySet, err error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if oidc.CertificateAuthority != "" {
		config.RootCAs = pki.Pair{Cert: oidc.CertificateAuthority}.Pool()
	}
	client := &http.Client{
		Transport: &http.Transport{DialContext: c.Dial, TLSClientConfig: config, DisableKeepAlives: true},
	}

	var discovery struct {
		KeysURL string `json:"jwks_uri"`
	}
	discoveryURL := strings.TrimSuffix(oidc.IssuerURL, "/") + "/.well-known/openid-configuration"
	if err := getJSON(ctx, client, discoveryURL, &discovery); err != nil {
		return keys, err
	}
	err = getJSON(ctx, client, discovery.KeysURL, &keys)
	return keys, err
}

func getJSON(ctx context.Context, client *http.Client, url string, into any) error {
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
	return json.NewDecoder(io.LimitReader(resp.Body, maxResponseSize)).Decode(into)
}
