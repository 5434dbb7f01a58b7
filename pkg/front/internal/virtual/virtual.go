// Package virtual is the virtual apiserver: it serves every cluster of a host, and every
// workspace's vault, to those whom kcp gives a right on it.
package virtual

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"os"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"

	"slipway.dev/slipway/pkg/front/internal/kcpauth"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/network/apistatus"
	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/network/throttle"
	"slipway.dev/slipway/pkg/internal/network/watchend"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/secrets/vaultaudit"
	"slipway.dev/slipway/pkg/internal/state"
)

const (
	dialTimeout = 30 * time.Second
	// keeperIdleTimeout is short, as a new connection to a keeper costs only a socket pair.
	keeperIdleTimeout = 10 * time.Second
)

// Config configures a Handler.
type Config struct {
	Reviewer kcpauth.Reviewer
	// Resolve finds a cluster, or returns an error that is os.ErrNotExist.
	Resolve func(state.Name) (state.ID, error)
	// Dial connects to a cluster's keeper.
	Dial func(context.Context, state.ID) (net.Conn, error)
	// Dir has the records of the workspaces' vaults, and this host's part of their audit logs.
	Dir state.Dir
	// Vault returns the way to the vault server.
	Vault func() (*vault.Client, error)
	// OtherHostsAudit returns the other hosts' entries of an audit log, and the names of those that did not give theirs.
	OtherHostsAudit func(context.Context, vault.Workspace, vaultaudit.Query) (_ []vaultaudit.Entry, missing []string)
	// TrustedProxies are the peers whose X-Forwarded-For is believed.
	TrustedProxies []netip.Prefix
}

// Handler is the virtual apiserver.
type Handler struct {
	config   Config
	keepers  *http.Transport
	failures throttle.Failures
	watches  *watchend.Set

	auditReaders throttle.Counter[vault.Workspace]
}

// New returns a Handler.
func New(config Config) *Handler {
	return &Handler{config: config, watches: watchend.NewSet(), keepers: &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, dialTimeout)
			defer cancel()
			id, _, _ := net.SplitHostPort(address)
			return config.Dial(ctx, state.ID(id))
		},
		DisableCompression: true, MaxIdleConnsPerHost: 256, IdleConnTimeout: keeperIdleTimeout,
	}}
}

// EndWatches ends every watch, now and from now on, between two events.
func (h *Handler) EndWatches() { h.watches.EndAll() }

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// kcp's mount proxy makes a transport for each request, and never closes its connection.
	if r.ProtoMajor == 1 && r.TLS != nil && r.TLS.NegotiatedProtocol == "" && r.Header.Get("X-Forwarded-For") != "" && r.Header.Get("Upgrade") == "" {
		w.Header().Set("Connection", "close")
	}
	if logicalCluster, rest, ok := state.SplitVaultPath(r.URL.Path); ok {
		h.serveVault(w, r, logicalCluster, rest)
		return
	}
	r, target, refusal := enter(r)
	if refusal != nil {
		refuse(w, r, refusal)
		return
	}
	from := clientAddress(r, h.config.TrustedProxies)
	l := &login{reviewer: h.config.Reviewer, target: target}
	if refusal := l.check(r); refusal != nil {
		if !apierrors.IsServiceUnavailable(refusal) {
			refusal = cmp.Or(h.failures.Count(from), refusal)
		}
		refuse(w, r, refusal)
		return
	}
	throttle.LoggedIn(r)

	// Only now may an answer depend on whether the cluster exists.
	id, err := h.config.Resolve(state.ObjectName(target.LogicalCluster, target.Name))
	if err != nil {
		refuse(w, r, unreachable(target, err))
		return
	}
	ctx, stop := l.whileItHolds(r.Context())
	defer stop()
	proxy := httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) {
			relay.Rewrite(p, "http", string(id))
			relay.DropTokens(p.Out.Header)
			p.Out.Header.Set(relay.CallerHeader, l.caller(from).Encode())
		},
		Transport: h.keepers, BufferPool: relay.BufferPool, ErrorLog: relay.DiscardLog,
		ModifyResponse: func(resp *http.Response) error {
			if redirectsElsewhere(resp, r.Host) {
				return errRedirect
			}
			if resp.StatusCode == http.StatusOK && watchend.IsWatch(r) {
				h.watches.Add(resp, false)
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) { refuse(w, r, unreachable(target, err)) },
	}
	proxy.ServeHTTP(w, r.WithContext(ctx))
}

// enter returns the cluster that a request is for, and the request as that cluster is to see it.
func enter(r *http.Request) (*http.Request, kcpauth.Target, *apierrors.StatusError) {
	if r.Method == http.MethodConnect {
		return r, kcpauth.Target{}, apistatus.New(http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed, "CONNECT is not allowed")
	}
	logicalCluster, name, rest, ok := state.SplitVirtualPath(r.URL.EscapedPath())
	path, err := url.PathUnescape(rest)
	if !ok || err != nil {
		return r, kcpauth.Target{}, apistatus.New(http.StatusNotFound, metav1.StatusReasonNotFound,
			"this is not a cluster's address: use its status.URL, or its kubeconfig's tls-server-name")
	}
	inner, innerURL := r.WithContext(r.Context()), *r.URL
	innerURL.Path, innerURL.RawPath = path, rest
	inner.URL = &innerURL
	return inner, kcpauth.Target{LogicalCluster: logicalCluster, Resource: kcpauth.Clusters, Name: name}, nil
}

var errRedirect = errors.New("the cluster redirects to another address, where your client would send your kcp token: " +
	"use a Credential for this request")

// redirectsElsewhere reports whether an answer leads away from the front. A Service behind the apiserver's proxy can
// give one, and client-go would follow it with the bearer token.
func redirectsElsewhere(resp *http.Response, front string) bool {
	if resp.StatusCode/100 != 3 {
		return false
	}
	to, err := url.Parse(resp.Header.Get("Location"))
	return err != nil || (to.Scheme != "" && to.Scheme != "https") || (to.Host != "" && to.Host != front)
}

func unreachable(target kcpauth.Target, err error) *apierrors.StatusError {
	if errors.Is(err, errRedirect) {
		return apistatus.New(http.StatusBadGateway, metav1.StatusReasonInternalError, err.Error())
	}
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, keeperlink.ErrInactive) {
		return apierrors.NewNotFound(kube.Clusters.Resource.GroupResource(), target.Name)
	}
	return apierrors.NewServiceUnavailable("the cluster did not answer: try again")
}

var statusCodecs = func() runtime.NegotiatedSerializer {
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"})
	return serializer.NewCodecFactory(scheme)
}()

func refuse(w http.ResponseWriter, r *http.Request, refusal *apierrors.StatusError) {
	responsewriters.ErrorNegotiated(refusal, statusCodecs, schema.GroupVersion{Version: "v1"}, w, r)
}
