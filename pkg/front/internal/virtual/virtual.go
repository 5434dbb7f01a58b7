// Package virtual is the virtual apiserver. It serves every cluster of an installation, and every workspace's vault,
// to the users whom kcp authorizes. It also relays the direct route, for clients that send no cluster's server name.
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
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/client-go/kubernetes/scheme"

	"slipway.dev/slipway/pkg/front/internal/kcpauth"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/network/apistatus"
	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/network/throttle"
	"slipway.dev/slipway/pkg/internal/network/watchend"
	"slipway.dev/slipway/pkg/internal/process/semaphores"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/secrets/vaultaudit"
	"slipway.dev/slipway/pkg/internal/secrets/vaultquota"
	"slipway.dev/slipway/pkg/internal/state"
)

const (
	dialTimeout = 30 * time.Second
	// keeperIdleTimeout is short, because a new connection to a keeper costs only a socket pair.
	keeperIdleTimeout = 10 * time.Second
)

// Config configures a Handler.
type Config struct {
	Reviewer kcpauth.Reviewer
	// Resolve returns a cluster's id, or an error that wraps os.ErrNotExist.
	Resolve func(state.Name) (state.ID, error)
	// Dial connects to a cluster's keeper.
	Dial func(context.Context, state.ID) (net.Conn, error)
	// Dir has the records of the workspaces' vaults, and this host's part of their audit logs.
	Dir state.Dir
	// Vault returns the client for the vault server.
	Vault func() (*vault.Client, error)
	// OtherHostsAudit returns the other hosts' entries of an audit log, and the names of the hosts that did not answer.
	OtherHostsAudit func(context.Context, vault.Workspace, vaultaudit.Query) (_ []vaultaudit.Entry, missing []string)
	// TrustedProxies are the clients whose X-Forwarded-For header is trusted.
	TrustedProxies []netip.Prefix
}

// Handler is the virtual apiserver.
type Handler struct {
	config Config
	// keepers is the transport to the keepers. The host of a request's URL is a cluster's id.
	keepers      *http.Transport
	watches      *watchend.Set
	failedLogins throttle.LoginLimiter
	auditReaders semaphores.Keyed[vault.Workspace]
	vaultQueue   vaultquota.Queue
	vaultQuota   *vaultquota.Enforcer
}

// New returns a Handler.
func New(config Config) *Handler {
	keepers := &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, dialTimeout)
			defer cancel()
			id, _, _ := net.SplitHostPort(address)
			return config.Dial(ctx, state.ID(id))
		},
		DisableCompression:  true,
		MaxIdleConnsPerHost: 256,
		IdleConnTimeout:     keeperIdleTimeout,
	}
	return &Handler{
		config: config, keepers: keepers, watches: watchend.NewSet(),
		vaultQuota: &vaultquota.Enforcer{Dir: config.Dir},
	}
}

// EndWatches ends every open watch between two events. It also ends the watches that are opened later.
func (h *Handler) EndWatches() { h.watches.EndAll() }

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// kcp's mount proxy creates a transport for each request and never closes its connection, so the front has to.
	if isFromMountProxy(r) && r.Header.Get("Upgrade") == "" {
		w.Header().Set("Connection", "close")
	}
	if logicalCluster, path, ok := state.SplitVaultPath(r.URL.Path); ok {
		h.serveVault(w, r, vault.Workspace(logicalCluster), path)
		return
	}
	if id, ok := directTarget(r); ok {
		h.serveDirect(w, r, id)
		return
	}
	if err := h.serveCluster(w, r); err != nil {
		writeError(w, r, err)
	}
}

func isFromMountProxy(r *http.Request) bool {
	plainHTTP1 := r.ProtoMajor == 1 && r.TLS != nil && r.TLS.NegotiatedProtocol == ""
	return plainHTTP1 && r.Header.Get("X-Forwarded-For") != ""
}

// serveCluster authorizes a request, and proxies it to the cluster's keeper. If it returns an error, it has written no
// response.
func (h *Handler) serveCluster(w http.ResponseWriter, r *http.Request) error {
	r, target, err := stripClusterPrefix(r)
	if err != nil {
		return err
	}

	client := clientAddress(r, h.config.TrustedProxies)
	login := &login{reviewer: h.config.Reviewer, target: target}
	if denied := login.authorize(r); denied != nil {
		if apierrors.IsServiceUnavailable(denied) { // an outage of kcp is not a failed login
			return denied
		}
		return cmp.Or(h.failedLogins.Record(client), denied)
	}
	throttle.LoggedIn(r)

	// Only now may the response depend on whether the cluster exists.
	id, err := h.config.Resolve(state.ObjectName(target.LogicalCluster, target.Name))
	if err != nil {
		return proxyError(target.Name, err)
	}
	if owned := login.access.OwnedID; owned != "" && owned != id {
		return apierrors.NewServiceUnavailable("the Cluster has just been replaced: try again")
	}

	ctx, stop := login.cancelOnRevocation(r.Context())
	defer stop()
	proxy := httputil.ReverseProxy{
		Transport:  h.keepers,
		BufferPool: relay.BufferPool,
		ErrorLog:   relay.DiscardLog,
		Rewrite: func(p *httputil.ProxyRequest) {
			relay.Rewrite(p, "http", string(id))
			relay.DropTokens(p.Out.Header)
			p.Out.Header.Set(relay.CallerHeader, login.caller(client).Encode())
		},
		ModifyResponse: func(resp *http.Response) error {
			if isExternalRedirect(resp, r.Host) {
				return errExternalRedirect
			}
			if resp.StatusCode == http.StatusOK && watchend.IsWatch(r) {
				h.watches.Add(resp, false)
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			writeError(w, r, proxyError(target.Name, err))
		},
	}
	proxy.ServeHTTP(w, r.WithContext(ctx))
	return nil
}

// stripClusterPrefix returns the request as the cluster is to see it, and the Cluster that its path names.
func stripClusterPrefix(r *http.Request) (*http.Request, kcpauth.Target, error) {
	if r.Method == http.MethodConnect {
		return nil, kcpauth.Target{}, apistatus.New(http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed,
			"CONNECT is not allowed")
	}
	logicalCluster, name, rawPath, ok := state.SplitVirtualPath(r.URL.EscapedPath())
	if !ok {
		return nil, kcpauth.Target{}, apistatus.New(http.StatusNotFound, metav1.StatusReasonNotFound,
			"this is not a cluster's address: use its status.URL or its status.endpoint")
	}
	target := kcpauth.Target{LogicalCluster: logicalCluster, Resource: kcpauth.Clusters, Name: name}
	return relay.WithPath(r, rawPath), target, nil
}

var errExternalRedirect = errors.New(
	"the cluster redirects to another address, where your client would send your kcp token: " +
		"use a Credential for this request")

// isExternalRedirect reports whether a response leads away from the front. A Service behind the apiserver's proxy can
// send such a redirect, and client-go would follow it with the bearer token.
func isExternalRedirect(resp *http.Response, frontHost string) bool {
	if resp.StatusCode/100 != 3 {
		return false
	}
	to, err := url.Parse(resp.Header.Get("Location"))
	return err != nil || (to.Scheme != "" && to.Scheme != "https") || (to.Host != "" && to.Host != frontHost)
}

// proxyError returns what the client is told when its request did not get through to the cluster.
func proxyError(cluster string, err error) error {
	if errors.Is(err, errExternalRedirect) {
		return apistatus.New(http.StatusBadGateway, metav1.StatusReasonInternalError, err.Error())
	}
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, keeperlink.ErrInactive) {
		return apierrors.NewNotFound(kube.Clusters.Resource.GroupResource(), cluster)
	}
	return apierrors.NewServiceUnavailable("the cluster did not answer: try again")
}

// writeError writes an API error as a Status, in the encoding that the client accepts.
func writeError(w http.ResponseWriter, r *http.Request, err error) {
	responsewriters.ErrorNegotiated(err, scheme.Codecs, metav1.Unversioned, w, r)
}
