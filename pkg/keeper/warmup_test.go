package keeper

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/state"
)

func TestOnlyA429OfACacheThatFillsIsRepeated(t *testing.T) {
	for refusal, want := range map[string]struct{ code, tries int }{
		"storage is (re)initializing":                {http.StatusOK, 3},
		"Too many requests, please try again later.": {http.StatusTooManyRequests, 1},
	} {
		var tries atomic.Int32
		api := &fakeAPI{Server: httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if tries.Add(1) < 3 {
				w.Header().Set("Retry-After", "4")
				w.WriteHeader(http.StatusTooManyRequests)
				fmt.Fprint(w, refusal)
			}
		}))}
		t.Cleanup(api.Close)
		k, to := newKeeper(state.Dir(t.TempDir()), state.NewID()), newUpstream(api)
		t.Cleanup(to.close)
		k.route.Set(route{upstream: to})

		answer := get(t.Context(), k, "/api/v1/pods")
		require.Equal(t, want.code, answer.Code, refusal)
		require.EqualValues(t, want.tries, tries.Load(), refusal)
		if want.code != http.StatusOK {
			require.Equal(t, refusal, answer.Body.String())
			require.Equal(t, "4", answer.Header().Get("Retry-After"))
		}
	}
}
