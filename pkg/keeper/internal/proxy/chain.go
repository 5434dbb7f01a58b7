package proxy

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"net/netip"
	"slices"

	"golang.org/x/sync/semaphore"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/pkg/internal/network/httpmetrics"
	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
)

// buildHandlerChains returns the handler of each entrypoint. A request passes the filters from top to bottom, and any
// filter may answer it.
func (p *Proxy) buildHandlerChains() (direct, authProxy, node http.Handler) {
	directFilters := chain{
		p.stripEndpointPath,
		p.countRequests(keeperlink.RouteDirect),
		p.servePublishedIssuer,
		p.auth.authenticateCertificate,
		p.closeWhileDraining,
		rejectConnect,
		p.adminGate.admit,
		p.serveAdminPaths,
	}
	authProxyFilters := chain{
		authenticateFront,
		p.divertDirect,
		p.bypassForProvider,
		p.countRequests(keeperlink.RouteVirtual),
		p.closeWhileDraining,
		rejectConnect,
		p.adminGate.admit,
		p.serveAdminPaths,
	}
	nodeFilters := chain{
		p.countRequests(keeperlink.RouteNode),
		withAnonymousCaller,
		p.closeWhileDraining,
		rejectConnect,
		p.nodeGate.admit,
		p.auth.authenticateNode,
		p.serveNodePaths,
	}

	// All three chains continue here. A caller with a bearer token is still anonymous: only handleResponse learns
	// whether the apiserver has accepted the token.
	f := &forwarder{cfg: p.cfg, auth: p.auth, lists: semaphore.NewWeighted(listCapacity)}
	p.toSlot = chain{
		p.refuseWhileSpare,
		p.cfg.Forwards.ServeServiceProxy,
		f.answerWhileAsleep,
		f.trackActivity,
		f.waitForSlot,
		f.limitLists,
		f.requireLease,
		f.refuseCreatesWhenFull,
		endTunnelOnRetire,
	}.then(http.HandlerFunc(f.forward))

	return directFilters.then(p.toSlot), authProxyFilters.then(p.toSlot), nodeFilters.then(p.toSlot)
}

// A filter is HTTP middleware: it either answers a request, or passes it to next.
type filter func(w http.ResponseWriter, r *http.Request, next http.Handler)

// A chain is a list of filters, outermost first.
type chain []filter

// then returns a handler that runs the filters in order, and then the given handler.
func (c chain) then(handler http.Handler) http.Handler {
	for _, f := range slices.Backward(c) {
		next := handler
		handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { f(w, r, next) })
	}
	return handler
}

// countRequests returns a filter that records requests in the metrics of one of keeperlink.Routes.
func (p *Proxy) countRequests(route string) filter {
	counter := p.cfg.Metrics.NewRequestCounter(route)
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		httpmetrics.Serve(w, r, next, counter)
	}
}

// stripEndpointPath removes the path of the cluster's endpoint. A request need not have it: kubectl get --raw and
// kubectl proxy leave a server's path out, and so does a kubeconfig from the first release.
func (p *Proxy) stripEndpointPath(w http.ResponseWriter, r *http.Request, next http.Handler) {
	id, rest, ok := state.SplitEndpointPath(r.URL.EscapedPath())
	switch {
	case !ok:
		next.ServeHTTP(w, r)
	case id == p.cfg.Desired().ID:
		next.ServeHTTP(w, relay.WithPath(r, rest))
	default:
		writeError(w, apierrors.NewBadRequest("the server URL and tls-server-name name different clusters"))
	}
}

// divertDirect sends a request of the direct route whose TLS the front has terminated to that route's chain, as if the
// keeper had accepted the connection itself.
func (p *Proxy) divertDirect(w http.ResponseWriter, r *http.Request, next http.Handler) {
	if caller := stateOf(r).caller; caller.Direct {
		certificates, _ := x509.ParseCertificates(caller.Certificate) // the front's handshake has parsed it
		r.TLS = &tls.ConnectionState{PeerCertificates: certificates}
		r.RemoteAddr = netip.AddrPortFrom(caller.Address, 0).String()
		next = p.direct
	}
	next.ServeHTTP(w, r)
}

// bypassForProvider sends the provider's requests straight to the slot. They are exempt from the metrics, the address
// ranges and the limits.
func (p *Proxy) bypassForProvider(w http.ResponseWriter, r *http.Request, next http.Handler) {
	if stateOf(r).caller.IsProvider {
		p.cfg.Activity.RecordProviderRequest()
		next = p.toSlot
	}
	next.ServeHTTP(w, r)
}

// refuseWhileSpare keeps everyone out of a spare. A prepared one may trust its Snapshot's OIDC issuer, and does not
// have its future Cluster's address ranges yet.
func (p *Proxy) refuseWhileSpare(w http.ResponseWriter, r *http.Request, next http.Handler) {
	if p.cfg.Desired().IsSpare() {
		writeError(w, forbidden("this cluster is a spare, which no Cluster has claimed"))
		return
	}
	next.ServeHTTP(w, r)
}

func rejectConnect(w http.ResponseWriter, r *http.Request, next http.Handler) {
	if r.Method == http.MethodConnect {
		writeError(w, methodNotAllowed("CONNECT is not allowed"))
		return
	}
	next.ServeHTTP(w, r)
}
