package proxy

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
)

func TestWhichWritesAnOversizeClusterTakes(t *testing.T) {
	const (
		configMaps = "/api/v1/namespaces/a/configmaps"
		lease      = "/apis/coordination.k8s.io/v1/namespaces/a/leases/l"
	)
	kubelet := keeperlink.Caller{User: "system:node:n"}
	// The keeper's own client finds every object, and two of them are being deleted.
	objects := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		deleted := "null"
		if r.URL.Path == configMaps+"/terminating" || r.URL.Path == "/api/v1/namespaces/terminating" {
			deleted = `"2030-01-01T00:00:00Z"`
		}
		w.Header().Set("Content-Type", "application/json")
		const kind = `"kind":"PartialObjectMetadata","apiVersion":"meta.k8s.io/v1"`
		fmt.Fprintf(w, `{%s,"metadata":{"deletionTimestamp":%s}}`, kind, deleted)
	}))
	defer objects.Close()
	f := newFixture(t)
	f.lifecycle.metadata = metadata.NewForConfigOrDie(&rest.Config{Host: objects.URL, QPS: -1})
	f.api.intercept.Store(new(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))

	for _, tc := range []struct {
		name         string
		caller       keeperlink.Caller
		method, path string
		size         int
		allowed      bool
	}{
		{"a create", user, "POST", configMaps, 1, false},
		{"an update", user, "PUT", configMaps + "/c", 1, false},
		{"a patch", user, "PATCH", configMaps + "/c", 1, false},
		{"a read", user, "GET", configMaps, 0, true},
		{"a delete", user, "DELETE", configMaps + "/c", 0, true},
		{"a patch of a terminating object", user, "PATCH", configMaps + "/terminating", 1, true},
		{"a terminating namespace", user, "PUT", "/api/v1/namespaces/terminating/finalize", 1, true},
		{"a review", user, "POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", 1, true},
		{"an eviction", user, "POST", "/api/v1/namespaces/a/pods/p/eviction", 1, true},
		{"no resource", user, "POST", "/version", 1, true},
		{"a lease renewal", user, "PUT", lease, maxLeaseBytes - 1, true},
		{"a large lease", user, "PUT", lease, maxLeaseBytes, false},
		{"a kubelet's update", kubelet, "PATCH", "/api/v1/nodes/n/status", 1, true},
		{"a kubelet's create", kubelet, "POST", "/api/v1/namespaces/a/events", 1, false},
		{"the provider", provider, "POST", configMaps, 1, true},
	} {
		for _, overSize := range []bool{true, false} {
			f.lifecycle.overSize = overSize
			r := httptest.NewRequestWithContext(t.Context(), tc.method, tc.path, bytes.NewReader(make([]byte, tc.size)))
			want := http.StatusOK
			if overSize && !tc.allowed {
				want = http.StatusForbidden
			}
			response := serve(f.proxy.AuthProxy, withCaller(r, tc.caller))
			require.Equal(t, want, response.Code, "%s, over size: %t", tc.name, overSize)
		}
	}
}
