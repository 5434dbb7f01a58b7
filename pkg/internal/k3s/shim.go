package k3s

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/state"
)

// At each start, k3s rewrites its own CRDs, and ends if that fails. A tenant's webhook that is down
// would then keep the API away for good, and with it the means to mend the webhook. So k3s's own
// controllers reach the apiserver through a shim, for which a refused rewrite leaves the CRD as it is.

const supervisorUser = "system:k3s-supervisor"

// shimFiles lead k3s to the shim. It writes that kubeconfig anew only with the certificate.
func shimFiles(keys *state.Keys) (map[string]string, error) {
	own, err := keys.ClientCA.Issue(pki.Leaf{Name: supervisorUser, Groups: []string{"system:masters"}})
	if err != nil {
		return nil, err
	}
	kubeconfig, err := kube.Kubeconfig("shim",
		&clientcmdapi.Cluster{Server: fmt.Sprintf("https://127.0.0.1:%d", shimPort), CertificateAuthority: inside(kineCAFile)},
		&clientcmdapi.AuthInfo{ClientCertificate: inside(kineCertFile), ClientKey: inside(kineKeyFile)})
	return map[string]string{
		tlsDir + "client-supervisor.crt":               own.Cert,
		tlsDir + "client-supervisor.key":               own.Key,
		dataDir + "/server/cred/supervisor.kubeconfig": string(kubeconfig),
	}, err
}

// serveShim serves l, to the holder of the slot's certificate for kine, until stop is called.
func (s *Slot) serveShim(l net.Listener, config *tls.Config) (stop func()) {
	api := &http.Transport{DialContext: s.DialAPI, TLSClientConfig: s.TLS(true), ForceAttemptHTTP2: true, DisableCompression: true}
	server := &http.Server{TLSConfig: config.Clone(), ErrorLog: relay.DiscardLog, Handler: &httputil.ReverseProxy{ //nolint:gosec // only k3s gets past the handshake
		Rewrite: func(p *httputil.ProxyRequest) {
			relay.Rewrite(p, "https", "slot")
			p.Out.Header.Set(UserHeader, supervisorUser)
			p.Out.Header.Set(GroupHeader, "system:masters")
		},
		Transport: lenient{api}, BufferPool: relay.BufferPool, ErrorLog: relay.DiscardLog,
	}}
	go func() { _ = server.ServeTLS(l, "", "") }() // it ends when l is closed
	return func() {
		server.Close()
		api.CloseIdleConnections()
	}
}

// lenient answers a refused rewrite of a CRD with the CRD as it stands.
type lenient struct{ http.RoundTripper }

func (l lenient) RoundTrip(r *http.Request) (*http.Response, error) {
	resp, err := l.RoundTripper.RoundTrip(r)
	rewrite := r.Method == http.MethodPut && strings.HasPrefix(r.URL.Path, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/")
	if err != nil || !rewrite || resp.StatusCode < http.StatusBadRequest || resp.StatusCode == http.StatusConflict {
		return resp, err
	}
	resp.Body.Close()
	read := r.Clone(r.Context())
	read.Method, read.Body, read.ContentLength = http.MethodGet, nil, 0
	return l.RoundTripper.RoundTrip(read)
}
