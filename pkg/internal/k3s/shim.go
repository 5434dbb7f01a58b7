package k3s

import (
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"

	"slipway.dev/slipway/pkg/internal/network/relay"
)

// At each start, k3s updates its own CRDs, and exits if that fails. A tenant's admission webhook that is down would
// then keep the API down for good, and with it the means to fix the webhook. So k3s's own controllers reach the
// apiserver through a shim, which hides a refused update of a CRD from them.

// serveShim serves l until stop is called. config admits only the slot's client certificate for kine.
func (s *Slot) serveShim(l net.Listener, config *tls.Config) (stop func()) {
	api := &http.Transport{
		DialContext: s.DialAPI, TLSClientConfig: s.TLS(true), ForceAttemptHTTP2: true, DisableCompression: true,
	}
	server := &http.Server{ //nolint:gosec // only k3s gets past the handshake
		TLSConfig: config.Clone(),
		ErrorLog:  relay.DiscardLog,
		Handler: &httputil.ReverseProxy{
			Rewrite: func(p *httputil.ProxyRequest) {
				relay.Rewrite(p, "https", "slot")
				p.Out.Header.Set(UserHeader, supervisorUser)
				p.Out.Header.Set(GroupHeader, mastersGroup)
			},
			Transport: crdUpdateFallback{api}, BufferPool: relay.BufferPool, ErrorLog: relay.DiscardLog,
		},
	}
	go func() { _ = server.ServeTLS(l, "", "") }() // it returns when l is closed
	return func() {
		server.Close()
		api.CloseIdleConnections()
	}
}

// crdUpdateFallback answers a refused update of a CRD with the current CRD. A conflict is passed on, as k3s retries it.
type crdUpdateFallback struct{ next http.RoundTripper }

func (f crdUpdateFallback) RoundTrip(r *http.Request) (*http.Response, error) {
	resp, err := f.next.RoundTrip(r)
	isCRDUpdate := r.Method == http.MethodPut && strings.HasPrefix(r.URL.Path, crdsPath+"/")
	if err != nil || !isCRDUpdate || resp.StatusCode < http.StatusBadRequest || resp.StatusCode == http.StatusConflict {
		return resp, err
	}
	resp.Body.Close()
	get := r.Clone(r.Context())
	get.Method = http.MethodGet
	get.Body, get.ContentLength = nil, 0
	return f.next.RoundTrip(get)
}
