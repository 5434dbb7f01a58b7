package proxy

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

const configMaps = "/api/v1/namespaces/a/configmaps"

var fiftyMB = datastore.Quota{Bytes: 50e6, Reason: "the operator allows 50 MB"}

func TestWhichRequestsReachAFullCluster(t *testing.T) {
	f := newFixture(t)
	f.api.intercept.Store(new(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
	for _, tc := range []struct {
		name         string
		caller       keeperlink.Caller
		method, path string
		reaches      bool
	}{
		{"a create", user, "POST", configMaps, false},
		{"a create among k3s's own objects", user, "POST", "/api/v1/namespaces/kube-system/secrets", false},
		{"a kubelet's create", keeperlink.Caller{User: "system:node:n"}, "POST", "/api/v1/namespaces/a/events", false},
		{"an update, which may free space", user, "PUT", configMaps + "/c", true},
		{"a patch", user, "PATCH", configMaps + "/c", true},
		{"a read", user, "GET", configMaps, true},
		{"a delete", user, "DELETE", configMaps + "/c", true},
		{"a review", user, "POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", true},
		{"an eviction", user, "POST", "/api/v1/namespaces/a/pods/p/eviction", true},
		{"no resource", user, "POST", "/version", true},
		{"the provider", provider, "POST", configMaps, true},
	} {
		for _, size := range []int64{fiftyMB.Bytes - 1, fiftyMB.Bytes} {
			f.lifecycle.store.usage = datastore.Usage{Bytes: size, Quota: fiftyMB}
			want := http.StatusOK
			if size == fiftyMB.Bytes && !tc.reaches {
				want = http.StatusForbidden
			}
			response := serve(f.proxy.AuthProxy, withCaller(newRequest(tc.method, tc.path), tc.caller))
			require.Equal(t, want, response.Code, "%s, at %d bytes", tc.name, size)
		}
	}
}

func TestTheDatastoresRefusalsAreNoInternalErrors(t *testing.T) {
	f := newFixture(t)
	f.lifecycle.store.usage = datastore.Usage{Bytes: 50.5e6, Quota: fiftyMB}
	for _, tc := range []struct {
		cause               error
		code                int
		message, retryAfter string
	}{
		{datastore.ErrFull, http.StatusForbidden, "holds 50.5 MB and the operator allows 50 MB", ""},
		{datastore.ErrWritesTooFast, http.StatusTooManyRequests, "too many writes", "5"},
		{datastore.ErrListsTooFast, http.StatusTooManyRequests, "list in pages", "5"},
		{datastore.ErrDamaged, http.StatusInternalServerError, "rpc error: the datastore is damaged", ""},
	} {
		f.api.intercept.Store(new(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, fmt.Sprint("rpc error: ", tc.cause), http.StatusInternalServerError)
		})))
		response := serve(f.proxy.AuthProxy, withCaller(newRequest(http.MethodPut, configMaps+"/c"), user))
		require.Equal(t, tc.code, response.Code)
		require.Contains(t, response.Body.String(), tc.message)
		require.Equal(t, tc.retryAfter, response.Header().Get("Retry-After"))
	}
}
