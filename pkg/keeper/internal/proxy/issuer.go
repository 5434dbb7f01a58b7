package proxy

import (
	"bytes"
	"crypto"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"strconv"

	"github.com/go-jose/go-jose/v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/keyutil"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
)

// maxDiscoverySize is far above the size of the apiserver's discovery document.
const maxDiscoverySize = 64 << 10

// servePublishedIssuer serves the discovery document and the keys of an issuer that the spec publishes. It needs no
// login and no slot, so an outside verifier does not wake the cluster.
func (p *Proxy) servePublishedIssuer(w http.ResponseWriter, r *http.Request, next http.Handler) {
	if r.Method != http.MethodGet || !state.IsIssuerPath(r.URL.Path) {
		next.ServeHTTP(w, r)
		return
	}
	cluster := p.cfg.Desired()
	if !cluster.Settings().PublishesIssuer() {
		next.ServeHTTP(w, r)
		return
	}

	var document any = map[string]any{
		"issuer": cluster.Settings().Issuer(cluster.ID, cluster.FrontURL),
		// A verifier sends no cluster's server name, and may trust only the operator's certificate.
		"jwks_uri": cluster.FrontURL + v1alpha1.EndpointPath(string(cluster.ID)) + v1alpha1.IssuerKeysPath,

		"response_types_supported":              []string{"id_token"},
		"subject_types_supported":               []string{"public"},
		"id_token_signing_alg_values_supported": []jose.SignatureAlgorithm{jose.RS256},
	}
	contentType := "application/json"
	if r.URL.Path == v1alpha1.IssuerKeysPath {
		key, err := p.publicKey()
		if err != nil {
			writeError(w, apierrors.NewServiceUnavailable("the cluster's keys cannot be read"))
			return
		}
		document, contentType = jose.JSONWebKeySet{Keys: []jose.JSONWebKey{key}}, "application/jwk-set+json"
	}
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Cache-Control", "public, max-age=3600")
	_ = json.NewEncoder(w).Encode(document) //nolint:errchkjson // the client may have gone
}

// publicKey returns the key that verifies service account tokens, with the id that the apiserver gives it.
func (p *Proxy) publicKey() (key jose.JSONWebKey, err error) {
	keys, err := p.cfg.Lifecycle.Keys()
	if err != nil {
		return key, err
	}
	private, err := keyutil.ParsePrivateKeyPEM([]byte(keys.ServiceAccountKey))
	if err != nil {
		return key, err
	}
	public := private.(crypto.Signer).Public()
	der, err := x509.MarshalPKIXPublicKey(public)
	sum := sha256.Sum256(der)
	id := base64.RawURLEncoding.EncodeToString(sum[:])
	return jose.JSONWebKey{Key: public, KeyID: id, Algorithm: string(jose.RS256), Use: "sig"}, err
}

// keysURL returns where the sender of a request finds the issuer's keys, with the same login.
func keysURL(r *http.Request, cluster *state.Cluster) string {
	base := "https://" + r.Host
	switch req := stateOf(r); {
	case req.onVirtualRoute: // in a mount, the request's host is kcp's
		base = cluster.FrontURL + v1alpha1.ClusterURLPath(cluster.Owner.LogicalCluster, cluster.Owner.Name)
	case !req.onNodePort:
		base += v1alpha1.EndpointPath(string(cluster.ID))
	}
	return base + v1alpha1.IssuerKeysPath
}

// setKeysURL replaces jwks_uri in the apiserver's discovery document. The apiserver knows only one address, and no
// single one works for pods and for users.
func setKeysURL(resp *http.Response, url string) error {
	defer resp.Body.Close()
	var document map[string]any
	if err := json.NewDecoder(io.LimitReader(resp.Body, maxDiscoverySize)).Decode(&document); err != nil {
		return err
	}
	document["jwks_uri"] = url
	body, err := json.Marshal(document)
	resp.Body, resp.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	resp.Header.Set("Content-Length", strconv.Itoa(len(body)))
	return err
}
