package bridge

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"

	"golang.org/x/net/netutil"
	"k8s.io/apiserver/pkg/authentication/user"

	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/network/throttle"
	"slipway.dev/slipway/pkg/internal/secrets/eso"
)

// maxConnections is far above what ESO or the apiserver needs on one listener.
const maxConnections = 64

// serveHTTP returns when l is closed. If config is nil, it serves plain HTTP.
func serveHTTP(l net.Listener, config *tls.Config, handler http.Handler) {
	server := &http.Server{
		Handler: handler, TLSConfig: config, ErrorLog: relay.DiscardLog,
		ReadHeaderTimeout: throttle.HandshakeTimeout, MaxHeaderBytes: throttle.MaxHeaderBytes,
	}
	defer server.Close()
	l = netutil.LimitListener(l, maxConnections)
	if config != nil {
		_ = server.ServeTLS(l, "", "")
		return
	}
	server.SetKeepAlivesEnabled(false) // the controller creates a vault client for each refresh, and closes none
	_ = server.Serve(l)
}

// newAPIProxy returns the controller's proxy to the apiserver. The proxy adds the controller's identity, so the
// controller holds no credential that works outside its sandbox.
func newAPIProxy(api http.RoundTripper) http.Handler {
	return &httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) {
			relay.Rewrite(p, "https", "slot")
			relay.DropTokens(p.Out.Header)
			p.Out.Header.Set(k3s.UserHeader, eso.User)
			p.Out.Header.Set(k3s.GroupHeader, user.AllAuthenticated)
			redactEventOrStatus(p.Out)
		},
		Transport: api, BufferPool: relay.BufferPool, ErrorLog: relay.DiscardLog,
	}
}

// redactEventOrStatus keeps secret values out of the controller's Events and statuses, which a viewer can read.
func redactEventOrStatus(r *http.Request) {
	info, err := relay.RequestInfo.NewRequestInfo(r)
	isEventOrStatus := err == nil && (info.Resource == "events" || info.Subresource == "status")
	if !isEventOrStatus || r.Body == nil || !strings.Contains(r.Header.Get("Content-Type"), "json") {
		return
	}
	body, _ := io.ReadAll(io.LimitReader(r.Body, maxBody)) // the apiserver refuses a body that is cut short
	body = eso.Redact(body)
	r.Body, r.ContentLength, r.GetBody = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
}
