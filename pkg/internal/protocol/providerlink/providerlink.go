// Package providerlink carries HTTP requests from a host's front to its provider, which has no port of its own. They
// are the exports and imports of snapshots, and kcp's admission requests.
package providerlink

import (
	"context"
	"net"
	"net/http"
	"net/http/httputil"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/pkg/internal/network/apistatus"
	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/network/throttle"
	"slipway.dev/slipway/pkg/internal/process/fdpass"
	"slipway.dev/slipway/pkg/internal/state"
)

func socket(dir state.Dir) string { return dir.Path("run", "provider-http.sock") }

// protocols is HTTP/2 alone. With HTTP/1, a refusal can get lost while the rest of a file is still being sent.
func protocols() *http.Protocols {
	var only http.Protocols
	only.SetUnencryptedHTTP2(true)
	return &only
}

// NewProxy returns the front's end. A request that the provider accepts counts as a login.
func NewProxy(dir state.Dir) http.Handler {
	return &httputil.ReverseProxy{
		Transport: &http.Transport{
			DialContext: func(context.Context, string, string) (net.Conn, error) {
				return fdpass.DialStream(socket(dir))
			},
			Protocols:          protocols(),
			DisableCompression: true,
			// On a shared connection, an import that waits for its turn would use up the others' flow control window.
			DisableKeepAlives: true,
		},
		BufferPool: relay.BufferPool,
		ErrorLog:   relay.DiscardLog,
		Rewrite:    func(p *httputil.ProxyRequest) { relay.Rewrite(p, "http", "provider") },
		ModifyResponse: func(resp *http.Response) error {
			if resp.StatusCode == http.StatusOK {
				throttle.LoggedIn(resp.Request)
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) {
			apistatus.Write(w, apierrors.NewServiceUnavailable("Slipway's provider did not answer: try again"))
		},
	}
}

// Serve is the provider's end. It serves until ctx ends.
func Serve(ctx context.Context, dir state.Dir, handler http.Handler) error {
	l, err := fdpass.ListenStream(socket(dir))
	if err != nil {
		return err
	}
	server := &http.Server{
		Handler: handler, Protocols: protocols(), ReadHeaderTimeout: throttle.HandshakeTimeout,
		HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: 128 << 10}, ErrorLog: relay.DiscardLog,
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(l); ctx.Err() == nil {
		return err
	}
	return nil
}
