package forwards

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"strconv"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apiserver/pkg/endpoints/request"

	"slipway.dev/slipway/pkg/internal/network/apistatus"
	"slipway.dev/slipway/pkg/internal/network/relay"
)

const (
	accessReviewPath  = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
	impersonatePrefix = "Impersonate-"
)

// ServeServiceProxy answers a request to the proxy path of a forwarded Service, if the apiserver authorizes it. Any
// other request goes to the apiserver, which also words and audits a refusal.
func (reg *Registry) ServeServiceProxy(w http.ResponseWriter, r *http.Request, apiserver http.Handler) {
	call, ok := reg.routes.Load().parseProxyCall(r)
	if !ok || !isAllowed(r, call.info, apiserver) {
		apiserver.ServeHTTP(w, r)
		return
	}
	proxy := httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) {
			relay.Rewrite(p, call.scheme, call.Service+"."+call.Namespace+".svc")
			p.Out.URL.Path, p.Out.URL.RawPath = call.path, ""
			relay.DropTokens(p.Out.Header)
			maps.DeleteFunc(p.Out.Header, isImpersonation)
		},
		Transport: &http.Transport{
			DialContext:        reg.dialer(call.route),
			TLSClientConfig:    &tls.Config{InsecureSkipVerify: true}, //nolint:gosec // as in the apiserver's proxy
			DisableKeepAlives:  true,
			DisableCompression: true,
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			apistatus.Write(w, apierrors.NewServiceUnavailable(fmt.Sprintf("reach %s: %v", call.Target, err)))
		},
		BufferPool: relay.BufferPool,
		ErrorLog:   relay.DiscardLog,
	}
	proxy.ServeHTTP(w, r)
}

// A proxyCall is a request to /api/v1/namespaces/NAMESPACE/services/[SCHEME:]SERVICE[:PORT]/proxy/PATH.
type proxyCall struct {
	route
	info         *request.RequestInfo
	scheme, path string
}

func (t table) parseProxyCall(r *http.Request) (proxyCall, bool) {
	if len(t) == 0 {
		return proxyCall{}, false
	}
	info, err := relay.RequestInfo.NewRequestInfo(r)
	if err != nil {
		return proxyCall{}, false
	}
	prefix := fmt.Sprintf("/api/v1/namespaces/%s/services/%s/proxy", info.Namespace, info.Name)
	path, isProxyPath := strings.CutPrefix(r.URL.Path, prefix)
	scheme, service, port, valid := utilnet.SplitSchemeNamePort(info.Name)
	if !isProxyPath || info.Subresource != "proxy" || !valid {
		return proxyCall{}, false
	}
	found, ok := t.find(func(r route) bool {
		hasPort := port == r.PortName || port == strconv.Itoa(int(r.Port))
		return r.IsService() && r.Namespace == info.Namespace && r.Service == service && hasPort
	})
	return proxyCall{route: found, info: info, scheme: cmp.Or(scheme, "http"), path: cmp.Or(path, "/")}, ok
}

// isAllowed asks the apiserver whether a request's sender may make it. The review has the request's context and
// credentials, so the apiserver sees the same user.
func isAllowed(r *http.Request, info *request.RequestInfo, apiserver http.Handler) bool {
	var review authorizationv1.SelfSubjectAccessReview
	review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
		Verb: info.Verb, Version: info.APIVersion, Resource: info.Resource, Subresource: info.Subresource,
		Namespace: info.Namespace, Name: info.Name,
	}
	body, err := json.Marshal(review)
	if err != nil {
		return false
	}
	req, err := http.NewRequestWithContext(r.Context(), http.MethodPost, accessReviewPath, bytes.NewReader(body))
	if err != nil {
		return false
	}
	req.Host = r.Host
	req.Header.Set("Content-Type", "application/json")
	if token := relay.Token(r); token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	for name, values := range r.Header {
		if isImpersonation(name, values) {
			req.Header[name] = values
		}
	}

	response := httptest.NewRecorder()
	apiserver.ServeHTTP(response, req)
	return response.Code == http.StatusCreated && json.Unmarshal(response.Body.Bytes(), &review) == nil &&
		review.Status.Allowed
}

func isImpersonation(header string, _ []string) bool {
	return strings.HasPrefix(header, impersonatePrefix)
}
