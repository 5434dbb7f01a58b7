package virtual

import (
	"net/http"
	"net/http/httputil"
	"strings"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/network/throttle"
	"slipway.dev/slipway/pkg/internal/network/watchend"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
)

// directTarget returns the cluster that a request of the direct route is for. The path names it. If the client has
// dropped the server's path too, as kubectl --server does for get --raw, the issuer of its certificate does.
func directTarget(r *http.Request) (_ state.ID, ok bool) {
	if id, _, ok := state.SplitEndpointPath(r.URL.EscapedPath()); ok {
		return id, true
	}
	if r.TLS == nil || len(r.TLS.PeerCertificates) == 0 || strings.HasPrefix(r.URL.Path, v1alpha1.ClusterURLPrefix) {
		return "", false
	}
	return state.ClaimedIssuer(r.TLS.PeerCertificates[0])
}

// serveDirect relays a request of the direct route. The front judges nothing and does not ask kcp: the keeper gets the
// client's certificate or token, as it would on a socket that was passed to it.
func (h *Handler) serveDirect(w http.ResponseWriter, r *http.Request, id state.ID) {
	caller := keeperlink.Caller{Direct: true, Address: throttle.RemoteIP(r.RemoteAddr)}
	if r.TLS != nil && len(r.TLS.PeerCertificates) > 0 {
		caller.Certificate = r.TLS.PeerCertificates[0].Raw
	}
	path := r.URL.Path
	if _, rest, ok := state.SplitEndpointPath(path); ok {
		path = rest
	}
	proxy := httputil.ReverseProxy{
		Transport:  h.keepers,
		BufferPool: relay.BufferPool,
		ErrorLog:   relay.DiscardLog,
		Rewrite: func(p *httputil.ProxyRequest) {
			relay.Rewrite(p, "http", string(id))
			p.Out.Header.Set(relay.CallerHeader, caller.Encode())
		},
		ModifyResponse: func(resp *http.Response) error {
			if resp.StatusCode < http.StatusMultipleChoices && !state.IsIssuerPath(path) {
				throttle.LoggedIn(r)
			}
			if resp.StatusCode == http.StatusOK && watchend.IsWatch(r) {
				h.watches.Add(resp, false)
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			writeError(w, r, proxyError(string(id), err))
		},
	}
	proxy.ServeHTTP(w, r)
}
