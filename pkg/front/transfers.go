package front

import (
	"context"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/network/apistatus"
	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/process/fdpass"
	"slipway.dev/slipway/pkg/internal/state"
)

// withTransfers passes the exports and imports of snapshots to this host's provider, which checks their tickets. It
// passes all other requests to next.
func withTransfers(next http.Handler, dir state.Dir) http.Handler {
	transport := &http.Transport{
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			return fdpass.DialStream(dir.TransfersSocket())
		},
		Protocols:          new(http.Protocols),
		DisableCompression: true,
		// On a shared connection, an import that waits for its turn would use up the others' flow control window.
		DisableKeepAlives: true,
	}
	// With HTTP/1, a refusal can get lost while the rest of the file is still being sent.
	transport.Protocols.SetUnencryptedHTTP2(true)
	provider := &httputil.ReverseProxy{
		Transport:  transport,
		BufferPool: relay.BufferPool,
		ErrorLog:   relay.DiscardLog,
		Rewrite:    func(p *httputil.ProxyRequest) { relay.Rewrite(p, "http", "provider") },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) {
			apistatus.Write(w, apierrors.NewServiceUnavailable("the provider did not answer: try again"))
		},
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, v1alpha1.SnapshotURLPrefix) {
			provider.ServeHTTP(w, r)
			return
		}
		next.ServeHTTP(w, r)
	})
}
