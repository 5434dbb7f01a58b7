package proxy

import (
	"cmp"
	"crypto/subtle"
	"crypto/x509"
	"errors"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/network/throttle"
	"slipway.dev/slipway/pkg/internal/nodes/join"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/tokencheck"
)

// authenticator finds out who has sent a request.
type authenticator struct {
	cfg           *Config
	credentials   credentials
	clusterSigned clusterSigned
	failures      throttle.LoginLimiter
}

// withAnonymousCaller gives a request its requestState, with a caller who has only an address.
func withAnonymousCaller(w http.ResponseWriter, r *http.Request, next http.Handler) {
	next.ServeHTTP(w, withState(r.Context(), r, keeperlink.Caller{Address: throttle.RemoteIP(r.RemoteAddr)}))
}

// authenticateCertificate authenticates a user by a client certificate, and cancels the request if the certificate
// expires or is revoked meanwhile. A request without a certificate stays anonymous: the apiserver checks its token,
// and refuses it if it has none.
func (a *authenticator) authenticateCertificate(w http.ResponseWriter, r *http.Request, next http.Handler) {
	if len(r.TLS.PeerCertificates) == 0 {
		withAnonymousCaller(w, r, next)
		return
	}
	addr, cert := throttle.RemoteIP(r.RemoteAddr), r.TLS.PeerCertificates[0]
	cred := a.credentials.find(cert)
	if cred == nil && a.isSignedByCluster(cert) {
		cred = a.clusterSigned.admit(cert)
	}
	if cred == nil {
		const message = "this certificate has expired, was revoked, or is another cluster's: get a new kubeconfig"
		writeError(w, a.recordFailure(addr, message))
		return
	}
	throttle.LoggedIn(r)

	ctx, cancel := cred.requestContext(r.Context())
	defer cancel()
	r = withState(ctx, r, keeperlink.Caller{User: cred.User, Groups: cred.Groups, Address: addr})
	stateOf(r).createdBy = cred.CreatedBy
	next.ServeHTTP(w, r)
}

// authenticateFront takes the caller from the header that the front or the provider has set. The header can be trusted
// because the connection was passed over the keeper's socket, which only Slipway's own user can open.
func authenticateFront(w http.ResponseWriter, r *http.Request, next http.Handler) {
	caller, err := keeperlink.DecodeCaller(r.Header.Get(relay.CallerHeader))
	if err != nil || (caller.User == "" && !caller.Direct) {
		writeError(w, apierrors.NewInternalError(errors.New("the front named no caller")))
		return
	}
	r = withState(r.Context(), r, caller)
	stateOf(r).onVirtualRoute = true
	next.ServeHTTP(w, r)
}

// authenticateNode authenticates a request on the node port by a certificate of the cluster's client CA or, for the
// supervisor, by a join token. Any other request stays anonymous. An invalid certificate is ignored, because an agent
// whose certificate has expired also sends its join token.
func (a *authenticator) authenticateNode(w http.ResponseWriter, r *http.Request, next http.Handler) {
	req := stateOf(r)
	req.onNodePort = true
	req.toSupervisor = strings.HasPrefix(r.URL.Path, k3s.SupervisorPrefix)

	if certs := r.TLS.PeerCertificates; len(certs) > 0 && a.isSignedByCluster(certs[0]) {
		if subject := certs[0].Subject; k3s.IsAgent(subject) {
			req.caller.User, req.caller.Groups = subject.CommonName, subject.Organization
		} else if cred := a.clusterSigned.admit(certs[0]); cred != nil {
			req.caller.User, req.caller.Groups = cred.User, cred.Groups
			ctx, cancel := cred.requestContext(r.Context())
			defer cancel()
			r = r.WithContext(ctx)
		}
	}
	if req.caller.User == "" && req.toSupervisor {
		if token := join.Token(relay.Token(r)); a.isValidJoinToken(token, r.Header.Get(k3s.NodeNameHeader)) {
			req.caller.User, req.caller.Groups = token.User(), []string{k3s.JoinGroup}
		}
	}
	if req.caller.User != "" {
		throttle.LoggedIn(r)
	}
	next.ServeHTTP(w, r)
}

// isSignedByCluster reports whether the cluster's client CA has signed an unexpired certificate for a user.
func (a *authenticator) isSignedByCluster(cert *x509.Certificate) bool {
	keys, err := a.cfg.Lifecycle.Keys()
	if err != nil || cert.Subject.CommonName == "" {
		return false
	}
	_, err = cert.Verify(x509.VerifyOptions{
		Roots:     keys.ClientCA.Pool(),
		KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	return err == nil
}

// isValidJoinToken reports whether token belongs to a JoinToken, or to the pool's machine with the given name. The
// apiserver knows neither kind of token, so they give access to nothing else.
func (a *authenticator) isValidJoinToken(token join.Token, nodeName string) bool {
	if !token.WellFormed() {
		return false
	}
	matches := func(listed state.JoinToken) bool {
		sameHash := subtle.ConstantTimeCompare([]byte(listed.SHA256), []byte(token.SHA256())) == 1
		return sameHash && time.Now().Before(listed.Expires)
	}
	cluster := a.cfg.Desired()
	if slices.ContainsFunc(cluster.Nodes.Tokens, matches) {
		return true
	}
	machines, _, _ := a.cfg.Host.Machines().List(cluster.ID) // the provider logs a file that cannot be read
	return slices.ContainsFunc(machines, func(m *state.Machine) bool {
		return matches(m.Token) && (nodeName == "" || nodeName == m.Name)
	})
}

// checkToken verifies a request's bearer token without the apiserver. If oidc is nil, only the cluster's service
// account tokens are valid.
func (a *authenticator) checkToken(r *http.Request, oidc *v1alpha1.OIDC) error {
	keys, err := a.cfg.Lifecycle.Keys()
	if err != nil {
		return tokencheck.ErrInvalid
	}
	return a.cfg.Tokens.Check(r.Context(), relay.Token(r), keys.ServiceAccountKey, oidc)
}

// authorizeWake returns nil if a request may wake the cluster. Only a caller who can log in may, so that an
// unauthenticated client cannot start k3s. The provider uses keeperlink's operations to wake a cluster.
func (a *authenticator) authorizeWake(r *http.Request) *apierrors.StatusError {
	caller := stateOf(r).caller
	if caller.IsProvider {
		return apierrors.NewServiceUnavailable("the cluster sleeps")
	}
	if caller.User != "" {
		return nil
	}

	switch err := a.checkToken(r, a.cfg.Desired().APIServer.OIDC); {
	case err == nil:
		return nil
	case errors.Is(err, tokencheck.ErrInvalid):
		return a.recordFailure(caller.Address, "Unauthorized")
	default:
		slog.Warn("fetch the OIDC issuer's keys", "error", err)
		return apierrors.NewServiceUnavailable("the cluster sleeps, and its OIDC issuer's keys cannot be fetched " +
			"to check this token: try again, or use a Credential")
	}
}

// recordFailure counts a failed login. It returns a 401 with the message, or a 429 if addr has failed too often.
func (a *authenticator) recordFailure(addr netip.Addr, message string) *apierrors.StatusError {
	return cmp.Or(a.failures.Record(addr), apierrors.NewUnauthorized(message))
}
