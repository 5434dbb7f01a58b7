package proxy

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

var largeStore = fakeMeter{
	usage: datastore.Usage{Quota: datastore.Quota{Bytes: 200e6}},
	amounts: map[string]datastore.Amount{
		"configmaps":           {Objects: 100_000, Bytes: 180e6},
		"minions":              {Objects: 300, Bytes: 3e6},
		"example.test/widgets": {Objects: 900, Bytes: 900e6},
		"secrets":              {Objects: 100, Bytes: 1e6},
	},
}

func TestTheShareOfAList(t *testing.T) {
	for _, tc := range []struct {
		method, target string
		want           int64
	}{
		{"GET", configMaps, 601},
		{"DELETE", configMaps, 601},
		{"GET", configMaps + "?limit=500", 0},
		{"GET", configMaps + "?limit=50000", 301},
		{"GET", configMaps + "?limit=500&resourceVersion=0", 601},
		{"GET", configMaps + "?fieldSelector=metadata.name%3Dc", 0},
		{"GET", configMaps + "?watch=true", 0},
		{"GET", configMaps + "/c", 0},
		{"POST", configMaps, 0},
		{"GET", "/api/v1/secrets", 0},
		{"GET", "/api/v1/nodes", 11},
		{"GET", "/apis/example.test/v1/widgets", listCapacity},
	} {
		require.Equal(t, tc.want, listShare(newRequest(tc.method, tc.target), largeStore), "%+v", tc)
	}
}

func TestLargeListsTakeTurns(t *testing.T) {
	f := newFixture(t)
	f.lifecycle.store = largeStore
	list := func(ctx context.Context) *http.Request {
		return withCaller(newRequest(http.MethodGet, configMaps), user).WithContext(ctx)
	}
	first, endFirst := context.WithCancel(t.Context())
	defer endFirst()
	waitForFirst := f.startBlocked(f.proxy.AuthProxy, list(first))
	f.api.intercept.Store(new(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))

	second := make(chan int)
	go func() { second <- serve(f.proxy.AuthProxy, list(t.Context())).Code }()
	impatient, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	require.Equal(t, http.StatusTooManyRequests, serve(f.proxy.AuthProxy, list(impatient)).Code)
	require.Equal(t, http.StatusOK, f.get(user, "/api/v1/secrets").Code)

	endFirst()
	waitForFirst()
	require.Equal(t, http.StatusOK, <-second)
	require.Equal(t, http.StatusOK, f.get(user, configMaps).Code)
}
