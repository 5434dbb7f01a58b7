package relay

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRewriteRemovesIdentityHeaders(t *testing.T) {
	in := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/api?a=1;b", nil)
	for _, name := range []string{"X-Remote-User", "X-Forwarded-For", "X-Real-IP", CallerHeader, "Accept"} {
		in.Header.Set(name, "x")
	}
	out := in.Clone(t.Context())
	out.URL.RawQuery = "" // as ReverseProxy does with a query that it cannot parse

	Rewrite(&httputil.ProxyRequest{In: in, Out: out}, "https", "next.invalid")
	require.Equal(t, "https://next.invalid/api?a=1;b", out.URL.String())
	require.Equal(t, http.Header{"Accept": {"x"}}, out.Header)
}

func TestATokenIsFoundAndDropped(t *testing.T) {
	for name, c := range map[string]struct{ header, afterDrop http.Header }{
		"Authorization": {http.Header{"Authorization": {"bearer token"}}, http.Header{}},
		"WebSocket": {
			http.Header{protocolHeader: {"v5, " + tokenProtocolPrefix + "dG9rZW4", "v4"}},
			http.Header{protocolHeader: {"v5,v4"}},
		},
	} {
		require.Equal(t, "token", Token(&http.Request{Header: c.header}), name)
		DropTokens(c.header)
		require.Equal(t, c.afterDrop, c.header, name)
	}
}
