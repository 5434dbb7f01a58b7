// Package relay holds what Slipway's proxies have in common.
package relay

import (
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
)

// CallerHeader carries the identity of a request that the front has authenticated, to the keeper.
const CallerHeader = "Slipway-Caller"

// Rewrite points a request at the next hop, and removes every header with which a client could claim an identity.
func Rewrite(p *httputil.ProxyRequest, scheme, host string) {
	p.Out.URL.Scheme, p.Out.URL.Host = scheme, host
	// ReverseProxy drops the parameters that it cannot parse, but only the apiserver reads them.
	p.Out.URL.RawQuery = p.In.URL.RawQuery
	for name := range p.Out.Header {
		hasIdentityPrefix := strings.HasPrefix(name, "X-Remote-") || strings.HasPrefix(name, "X-Forwarded-")
		if hasIdentityPrefix || name == "X-Real-Ip" || name == CallerHeader {
			delete(p.Out.Header, name)
		}
	}
}

// WithPath returns a shallow copy of a request with another path, which is percent-encoded.
func WithPath(r *http.Request, escapedPath string) *http.Request {
	changed := r.WithContext(r.Context())
	changed.URL = new(*r.URL)
	changed.URL.RawPath = escapedPath
	changed.URL.Path, _ = url.PathUnescape(escapedPath) // callers cut it from URL.EscapedPath, at a slash
	return changed
}

// DiscardLog is an ErrorLog for net/http, whose messages are about clients that disconnected or never spoke TLS.
var DiscardLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug)

// BufferPool saves a ReverseProxy an allocation of 32 KB for each request.
var BufferPool httputil.BufferPool = &bufferPool{}

const bufferSize = 32 << 10

type bufferPool struct{ pool sync.Pool }

func (b *bufferPool) Get() []byte {
	if buf, ok := b.pool.Get().(*[bufferSize]byte); ok {
		return buf[:]
	}
	return make([]byte, bufferSize)
}

func (b *bufferPool) Put(buf []byte) { b.pool.Put((*[bufferSize]byte)(buf)) }

// RequestInfo parses a request as the apiserver does.
var RequestInfo = &request.RequestInfoFactory{
	APIPrefixes:          sets.NewString("api", "apis"),
	GrouplessAPIPrefixes: sets.NewString("api"),
}
