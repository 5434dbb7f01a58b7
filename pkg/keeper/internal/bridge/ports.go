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

// maxConnections is far above what the controller needs on one port.
const maxConnections = 64

// serve returns when l is closed.
func serve(l net.Listener, config *tls.Config, handler http.Handler) {
	server := &http.Server{
		Handler: handler, TLSConfig: config, ErrorLog: relay.DiscardLog,
		ReadHeaderTimeout: throttle.HandshakeTimeout, MaxHeaderBytes: throttle.MaxHeaderBytes,
	}
	defer server.Close()
	if l = netutil.LimitListener(l, maxConnections); config != nil {
		_ = server.ServeTLS(l, "", "")
		return
	}
	server.SetKeepAlivesEnabled(false) // the controller makes a client for each refresh, and closes none
	_ = server.Serve(l)
}

// serveAPI names the controller to the apiserver. So it holds nothing that works outside its sandbox.
func (s *session) serveAPI(l net.Listener, config *tls.Config) {
	serve(l, config, &httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) {
			relay.Rewrite(p, "https", "slot")
			relay.DropTokens(p.Out.Header)
			p.Out.Header.Set(k3s.UserHeader, eso.User)
			p.Out.Header.Set(k3s.GroupHeader, user.AllAuthenticated)
			redactReport(p.Out)
		},
		Transport: s.config.API, BufferPool: relay.BufferPool, ErrorLog: relay.DiscardLog,
	})
}

// redactReport keeps values out of the controller's Events and statuses, which a viewer can read.
func redactReport(r *http.Request) {
	info, err := relay.RequestInfo.NewRequestInfo(r)
	if err != nil || r.Body == nil || (info.Resource != "events" && info.Subresource != "status") || !strings.Contains(r.Header.Get("Content-Type"), "json") {
		return
	}
	body, _ := io.ReadAll(io.LimitReader(r.Body, maxReview)) // the apiserver refuses what is cut short
	body = eso.Redact(body)
	r.Body, r.ContentLength, r.GetBody = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
}
