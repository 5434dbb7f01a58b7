package proxy

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/pkg/internal/bubble"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/keeper/internal/latest"
	"slipway.dev/slipway/pkg/keeper/internal/tokencheck"
	"slipway.dev/slipway/pkg/keeper/internal/upstream"
)

func TestARequestWaitsForASlotUntilItsTimeout(t *testing.T) {
	slot := upstream.New(newFakeAPI(t))
	bubble.Test(t, func(t *testing.T) {
		lifecycle := &fakeLifecycle{route: latest.New(upstream.Route{})}
		f := &forwarder{cfg: &Config{Lifecycle: lifecycle}}
		r := newRequest(http.MethodGet, "/")

		start := time.Now()
		_, err := f.acquireUpstream(r)
		require.ErrorContains(t, err, "still starting")
		require.Equal(t, slotTimeout, time.Since(start))

		time.AfterFunc(time.Second, func() { lifecycle.route.Set(upstream.Route{Upstream: slot}) })
		got, err := f.acquireUpstream(r)
		require.Nil(t, err)
		require.Same(t, slot, got)

		lifecycle.route.Set(upstream.Route{Refusal: apierrors.NewServiceUnavailable("it is lost")})
		_, err = f.acquireUpstream(r)
		require.EqualError(t, err, "it is lost")
	})
}

func TestRequestsToASleepingCluster(t *testing.T) {
	for _, tc := range []struct {
		name string
		// caller is nil for a request with an invalid token.
		caller   *keeperlink.Caller
		path     string
		wantCode int
		wantWake bool
	}{
		{"a user", &user, "/api", 200, true},
		{"a user's health check", &user, "/readyz/etcd", 200, false},
		{"a path that only starts like a health check", &user, "/readyzz", 200, true},
		{"the provider", &provider, "/api", 503, false},
		{"an invalid token", nil, "/api", 401, false},
		{"a health check with an invalid token", nil, "/healthz", 401, false},
	} {
		t.Run(tc.name, func(t *testing.T) {
			f := newFixture(t)
			wake := func(string) { f.lifecycle.route.Set(upstream.Route{Upstream: f.upstream}) }
			f.lifecycle.route.Set(upstream.Route{Wake: wake})

			entrypoint, r := f.proxy.Direct, newRequest(http.MethodGet, tc.path)
			r.Header.Set("Authorization", "Bearer invalid")
			if tc.caller != nil {
				entrypoint, r = f.proxy.AuthProxy, withCaller(r, *tc.caller)
			}
			require.Equal(t, tc.wantCode, serve(entrypoint, r).Code)
			require.Equal(t, tc.wantWake, !f.lifecycle.route.Load().Asleep())
			require.Equal(t, tc.wantWake, len(f.api.requests) == 1)
		})
	}
}

func TestWhatCountsAsUse(t *testing.T) {
	for _, tc := range []struct {
		name string
		// caller is nil for a request with a token.
		caller   *keeperlink.Caller
		path     string
		apiCode  int
		wantBusy bool
		wantUser string
	}{
		{"a user", &user, "/api", 200, true, "user"},
		{"a health check", &user, "/livez", 200, false, ""},
		{"the provider", &provider, "/api", 200, false, ""},
		{"a token that the apiserver knows", nil, "/api", 403, true, tokencheck.Subject("token")},
		{"a token that the apiserver refuses", nil, "/api", 401, true, ""},
		{"a health check with a token", nil, "/livez", 200, false, ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			f := newFixture(t)
			f.activity.SetSleepableSince(time.Now())
			var busy atomic.Bool
			f.api.intercept.Store(new(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				busy.Store(f.activity.IdleSince().IsZero())
				w.WriteHeader(tc.apiCode)
			})))

			entrypoint, r := f.proxy.Direct, newRequest(http.MethodGet, tc.path)
			r.Header.Set("Authorization", "Bearer token")
			if tc.caller != nil {
				entrypoint, r = f.proxy.AuthProxy, withCaller(r, *tc.caller)
			}
			require.Equal(t, tc.apiCode, serve(entrypoint, r).Code)
			require.Equal(t, tc.wantBusy, busy.Load())
			require.Equal(t, tc.wantUser, f.activity.LastUse().By)
			require.Equal(t, tc.caller == &provider, !f.activity.LastProviderRequest().IsZero())
			require.NotZero(t, f.activity.IdleSince(), "the request has ended")
			<-f.upstream.Retire()
		})
	}
}

func TestOnlyAClientOfAMovingClusterIsToldToDialAgain(t *testing.T) {
	f := newFixture(t)
	f.lifecycle.route.Set(upstream.Route{Refusal: upstream.ErrMoving})
	header := f.get(user, "/api").Header()
	require.Equal(t, "close", header.Get("Connection"))
	require.Equal(t, "1", header.Get("Retry-After"))

	f.lifecycle.route.Set(upstream.Route{Refusal: apierrors.NewServiceUnavailable(upstream.ErrMoving.Error())})
	require.Empty(t, f.get(user, "/api").Header().Get("Retry-After"))
}

func TestARollDoesNotWaitForAnUpgradedConnection(t *testing.T) {
	f := newFixture(t)
	f.api.intercept.Store(new(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if !assert.NoError(t, err) {
			return
		}
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
		_, _ = io.Copy(conn, conn)
	})))
	server := httptest.NewServer(f.proxy.AuthProxy.NewServer().Handler)
	defer server.Close()

	r, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL+"/exec", nil)
	require.NoError(t, err)
	r.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"echo"}}
	resp, err := server.Client().Do(withCaller(r, user))
	require.NoError(t, err)
	defer resp.Body.Close()
	require.Equal(t, http.StatusSwitchingProtocols, resp.StatusCode)

	<-f.upstream.Retire()
	fmt.Fprint(resp.Body.(io.Writer), "x")
	_, err = resp.Body.Read(make([]byte, 1))
	require.NoError(t, err, "the connection stays open")
}

func TestOnlyA429FromACacheThatFillsIsRetried(t *testing.T) {
	for message, want := range map[string]struct{ code, tries int }{
		"storage is (re)initializing":                {http.StatusOK, 3},
		"Too many requests, please try again later.": {http.StatusTooManyRequests, 1},
	} {
		f := newFixture(t)
		var tries atomic.Int32
		f.api.intercept.Store(new(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if tries.Add(1) < 3 {
				w.Header().Set("Retry-After", "4")
				w.WriteHeader(http.StatusTooManyRequests)
				fmt.Fprint(w, message)
			}
		})))

		response := f.get(user, "/api/v1/pods")
		require.Equal(t, want.code, response.Code, message)
		require.EqualValues(t, want.tries, tries.Load(), message)
		if want.code != http.StatusOK {
			require.Equal(t, message, response.Body.String())
			require.Equal(t, "4", response.Header().Get("Retry-After"))
		}
	}
}
