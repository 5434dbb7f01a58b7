package helm

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/network/apistatus"
	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/network/throttle"
)

const (
	hookAnnotation = "helm.sh/hook"
	// maxBody is above the apiserver's own limit.
	maxBody = 4 << 20
)

// serveAPI returns when l is closed.
func serveAPI(l net.Listener, config *tls.Config, handler http.Handler) {
	server := &http.Server{
		Handler: handler, TLSConfig: config, ErrorLog: relay.DiscardLog, ReadHeaderTimeout: throttle.HandshakeTimeout,
	}
	_ = server.ServeTLS(l, "", "")
	server.Close()
}

// newAPIProxy returns Helm's proxy to the apiserver. The proxy adds an admin's identity, so Helm holds no credential
// that works outside its sandbox. It refuses a hook that could only time out, because the cluster cannot get a node.
func newAPIProxy(api http.RoundTripper, hasNodes func() bool) http.Handler {
	proxy := &httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) {
			relay.Rewrite(p, "https", "slot")
			relay.DropTokens(p.Out.Header)
			p.Out.Header.Set(k3s.UserHeader, v1alpha1.TemplateUser)
			p.Out.Header.Set(k3s.GroupHeader, user.SystemPrivilegedGroup)
		},
		Transport: api, BufferPool: relay.BufferPool, ErrorLog: relay.DiscardLog,
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if hook := podHookIn(r); hook != nil && !hasNodes() {
			apistatus.Write(w, apistatus.New(http.StatusForbidden, metav1.StatusReasonForbidden, fmt.Sprintf(
				"the %s %s needs a node: turn the hook off in the chart's values, set skipHooks, or add a NodePool",
				hook.Kind, hook.Name)))
			return
		}
		proxy.ServeHTTP(w, r)
	})
}

// podHookIn returns the hook that a request writes, if that is a Job or a Pod. The request's body can be read again.
func podHookIn(r *http.Request) *metav1.PartialObjectMetadata {
	info, err := relay.RequestInfo.NewRequestInfo(r)
	if err != nil || (info.Verb != "create" && info.Verb != "patch") {
		return nil
	}
	if resource := info.APIGroup + "/" + info.Resource; resource != "batch/jobs" && resource != "/pods" {
		return nil
	}
	body, _ := io.ReadAll(io.LimitReader(r.Body, maxBody)) // the apiserver refuses a body that is cut short
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	var object metav1.PartialObjectMetadata
	if json.Unmarshal(body, &object) != nil || object.Annotations[hookAnnotation] == "" {
		return nil
	}
	return &object
}
