package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/sync/semaphore"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/network/throttle"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
	"slipway.dev/slipway/pkg/keeper/internal/tokencheck"
	"slipway.dev/slipway/pkg/keeper/internal/upstream"
)

const (
	// slotTimeout is how long a request waits for a slot that is starting.
	slotTimeout = time.Minute
	// leaseTimeout is how long a request waits for a PostgreSQL server that is unreachable.
	leaseTimeout = 10 * time.Second
)

// forwarder holds the filters that every request to a slot passes, whichever entrypoint it came from.
type forwarder struct {
	cfg  *Config
	auth *authenticator
	// lists holds the shares of the large lists that are under way.
	lists *semaphore.Weighted
}

// countsAsUse reports whether a request wakes a cluster and keeps it awake. Health checks and the provider do neither.
func countsAsUse(r *http.Request) bool {
	switch first, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/"); first {
	case "healthz", "livez", "readyz":
		return false
	}
	return !stateOf(r).caller.IsProvider
}

// answerWhileAsleep answers a sleeping cluster's health checks, and refuses the provider, without waking the cluster.
func (f *forwarder) answerWhileAsleep(w http.ResponseWriter, r *http.Request, next http.Handler) {
	if route, _ := f.cfg.Lifecycle.Route(); !route.Asleep() || countsAsUse(r) {
		next.ServeHTTP(w, r)
		return
	}
	if err := f.auth.authorizeWake(r); err != nil {
		writeError(w, err)
		return
	}
	fmt.Fprint(w, "ok")
}

// trackActivity keeps the cluster awake while a request is open. A request with a bearer token stays unverified until
// the apiserver has accepted it, which handleResponse notices.
func (f *forwarder) trackActivity(w http.ResponseWriter, r *http.Request, next http.Handler) {
	if countsAsUse(r) {
		req := stateOf(r)
		if req.caller.User == "" {
			req.endUse = f.cfg.Activity.KeepAwake()
		} else {
			req.endUse = f.cfg.Activity.Begin(req.caller.User)
		}
		defer func() { req.endUse() }() // handleResponse may replace the function
	}
	next.ServeHTTP(w, r)
}

// waitForSlot picks the slot for a request, and keeps a roll or a sleep from stopping it until the request is done.
// Each request picks for itself, so the switch of a roll falls between two requests.
func (f *forwarder) waitForSlot(w http.ResponseWriter, r *http.Request, next http.Handler) {
	acquired, err := f.acquireUpstream(r)
	if err != nil {
		writeError(w, err)
		return
	}
	req := stateOf(r)
	req.upstream = acquired
	defer req.releaseUpstream()
	next.ServeHTTP(w, r)
}

// acquireUpstream waits until the route leads to a slot. This is where a request wakes a sleeping cluster.
func (f *forwarder) acquireUpstream(r *http.Request) (*upstream.Upstream, *apierrors.StatusError) {
	var timeout <-chan time.Time // only a request that has to wait pays for a timer
	for {
		route, changed := f.cfg.Lifecycle.Route()
		switch {
		case route.Upstream.Acquire():
			return route.Upstream, nil
		case route.Refusal != nil:
			return nil, route.Refusal
		case route.Asleep():
			if err := f.auth.authorizeWake(r); err != nil {
				return nil, err
			}
			caller := stateOf(r).caller
			route.Wake(fmt.Sprintf("a request by %s from %s", cmp.Or(caller.User, "a bearer token"), caller.Address))
		}

		if timeout == nil {
			timeout = time.After(slotTimeout)
		}
		select {
		case <-changed:
			continue
		case <-r.Context().Done():
		case <-timeout:
		}
		return nil, apierrors.NewServiceUnavailable("the control plane is still starting: try again")
	}
}

// requireLease refuses a request if another host could be serving the cluster.
func (f *forwarder) requireLease(w http.ResponseWriter, r *http.Request, next http.Handler) {
	if err := waitForLease(r.Context(), f.cfg.Lease); err != nil {
		writeError(w, err)
		return
	}
	next.ServeHTTP(w, r)
}

// waitForLease returns nil once this host holds the fencing lease, or if the cluster needs none.
func waitForLease(ctx context.Context, lease *postgres.FencingLease) *apierrors.StatusError {
	if lease == nil || lease.Valid() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, leaseTimeout)
	defer cancel()
	switch err := lease.Await(ctx); {
	case err == nil:
		return nil
	case errors.Is(err, postgres.ErrFenced):
		return upstream.ErrMoving
	default:
		return apierrors.NewServiceUnavailable(postgres.TenantMessage(err))
	}
}

// forward proxies a request to the slot that it has acquired.
func (f *forwarder) forward(w http.ResponseWriter, r *http.Request) {
	req := stateOf(r)
	authenticated := req.caller.User != ""
	// An agent drops its connections anyway when its tunnel ends, so a roll need not wait for its watches.
	isAgent := req.onNodePort && authenticated

	var transport http.RoundTripper = &upstream.Transport{
		Upstream:      req.upstream,
		TrustHeaders:  authenticated,
		AwaitBookmark: !isAgent && !req.caller.IsProvider,
		ToSupervisor:  req.toSupervisor,
	}
	if !req.caller.IsProvider {
		transport = f.cfg.Lifecycle.HoldOverdueSecrets(transport)
	}
	proxy := httputil.ReverseProxy{
		Rewrite:        setIdentityHeaders,
		Transport:      transport,
		ModifyResponse: func(resp *http.Response) error { return f.handleResponse(r, resp) },
		ErrorHandler:   handleProxyError,
		BufferPool:     relay.BufferPool,
		ErrorLog:       relay.DiscardLog,
	}
	proxy.ServeHTTP(w, r)
}

// setIdentityHeaders replaces the client's own identity headers with the caller that the keeper has authenticated.
func setIdentityHeaders(p *httputil.ProxyRequest) {
	caller := stateOf(p.In).caller
	relay.Rewrite(p, "https", "slot")
	p.Out.Header.Set("X-Forwarded-For", caller.Address.String())
	if caller.User != "" {
		relay.DropTokens(p.Out.Header)
		p.Out.Header.Set(k3s.UserHeader, caller.User)
		p.Out.Header[k3s.GroupHeader] = caller.Groups
	}
	if createdBy := stateOf(p.In).createdBy; httpguts.ValidHeaderFieldValue(createdBy) && createdBy != "" {
		p.Out.Header.Set(k3s.ExtraHeaderPrefix+url.QueryEscape(v1alpha1.CreatedByAnnotation), createdBy)
	}
}

// handleResponse runs when the slot's response headers have arrived. If it returns an error, the client gets that.
func (f *forwarder) handleResponse(r *http.Request, resp *http.Response) error {
	req := stateOf(r)
	switch {
	case resp.StatusCode == http.StatusUnauthorized:
		if tooMany := f.auth.failures.Record(req.caller.Address); tooMany != nil {
			return tooMany
		}
		return nil
	case resp.StatusCode == http.StatusSwitchingProtocols:
		req.releaseUpstream() // an upgraded connection has no end that a roll could wait for
	case resp.StatusCode == http.StatusOK && req.toSupervisor && r.URL.Path == k3s.ConfigPath:
		return k3s.RewriteAgentConfig(resp, f.cfg.Desired().Nodes)
	case resp.StatusCode == http.StatusOK && r.Method == http.MethodGet && state.IsDiscoveryPath(r.URL.Path):
		if err := setKeysURL(resp, keysURL(r, f.cfg.Desired())); err != nil {
			return err
		}
	case req.endInitialEvents != nil:
		resp.Body = &initialEvents{ReadCloser: resp.Body, end: req.endInitialEvents}
	}

	// The apiserver has accepted the caller, so a request with a bearer token now counts as use.
	if endUnverified := req.endUse; endUnverified != nil && req.caller.User == "" {
		req.endUse = f.cfg.Activity.Begin(tokencheck.Subject(relay.Token(r)))
		endUnverified()
	}
	throttle.LoggedIn(r)
	return f.translateRefusal(resp)
}

// handleProxyError answers a request that could not be proxied. It adds no Retry-After, because the apiserver may have
// applied the request.
func handleProxyError(w http.ResponseWriter, r *http.Request, err error) {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		writeError(w, status)
		return
	}
	if r.Context().Err() == nil {
		slog.Warn("proxy a request", "method", r.Method, "path", r.URL.Path, "error", err)
	}
	writeError(w, apierrors.NewServiceUnavailable("the control plane did not answer: try again"))
}
