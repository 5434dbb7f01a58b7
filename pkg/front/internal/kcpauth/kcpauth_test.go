package kcpauth

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/bubble"
	"slipway.dev/slipway/pkg/internal/state"
)

type reviewerFunc func(context.Context) (Access, error)

func (f reviewerFunc) Review(ctx context.Context, _ string, _ Target) (Access, error) { return f(ctx) }

func TestAReviewIsSharedUntilItExpires(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		var asked atomic.Int32
		cache := NewCache(reviewerFunc(func(context.Context) (Access, error) {
			asked.Add(1)
			time.Sleep(time.Second) // the bubble's clock
			return Access{}, nil
		}))
		review := func(token, name string) {
			_, err := cache.Review(t.Context(), token, Target{"ws", Clusters, name})
			assert.NoError(t, err)
		}
		var callers sync.WaitGroup
		for range 10 {
			callers.Go(func() { review("token", "dev") })
		}
		callers.Wait()
		time.Sleep(TTL - time.Second - time.Millisecond)
		review("token", "dev")
		require.EqualValues(t, 1, asked.Load())
		time.Sleep(time.Millisecond)
		review("token", "dev")
		review("other", "dev")
		review("token", "other")
		require.EqualValues(t, 4, asked.Load())
	})
}

func TestAnOutageIsBoundedAndNotCached(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		var up atomic.Bool
		cache := NewCache(reviewerFunc(func(ctx context.Context) (Access, error) {
			if up.Load() {
				return Access{}, nil
			}
			<-ctx.Done()
			return Access{}, errors.New("no answer")
		}))
		began := time.Now()
		_, err := cache.Review(t.Context(), "token", Target{})
		require.Error(t, err)
		require.Less(t, TTL+time.Since(began), 10*time.Second)
		up.Store(true)
		_, err = cache.Review(t.Context(), "token", Target{})
		require.NoError(t, err)
	})
}

func TestOnlyKCPsDenialsAreNotOutages(t *testing.T) {
	for code, outage := range map[int]bool{
		401: false, 403: false, 404: false,
		200: true, 307: true, 429: true, 500: true, 503: true,
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(code)
		}))
		kcp, err := NewClient(state.KCP{URL: server.URL})
		require.NoError(t, err)
		access, err := kcp.Review(t.Context(), "token", Target{"ws", Clusters, "dev"})
		require.Equal(t, outage, err != nil, code)
		require.Empty(t, access.Verbs)
		require.Equal(t, code == 403 || code == 404, access.User != nil, code)
		server.Close()
	}
}

func TestATokenThatCannotBeSentIsABadToken(t *testing.T) {
	access, err := (&Client{}).Review(t.Context(), "a\nb", Target{"ws", Clusters, "dev"})
	require.NoError(t, err)
	require.Nil(t, access.User)
}

func TestAFloodOfBadTokensDelaysNoTrustedToken(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		var (
			flooding atomic.Bool
			asked    atomic.Int32
		)
		cache := NewCache(reviewerFunc(func(ctx context.Context) (Access, error) {
			asked.Add(1)
			if flooding.Load() {
				<-ctx.Done()
				return Access{}, nil
			}
			return Access{Verbs: []string{"view"}}, nil
		}))
		_, err := cache.Review(t.Context(), "good", Target{})
		require.NoError(t, err)
		time.Sleep(TTL) // the bubble's clock
		flooding.Store(true)
		var flood sync.WaitGroup
		defer flood.Wait()
		for n := range 1000 {
			flood.Go(func() { _, _ = cache.Review(t.Context(), strconv.Itoa(n), Target{}) })
		}
		synctest.Wait()
		require.EqualValues(t, 1+maxUntrustedReviews, asked.Load())

		flooding.Store(false)
		began := time.Now()
		_, err = cache.Review(t.Context(), "good", Target{})
		require.NoError(t, err)
		require.Zero(t, time.Since(began))
	})
}

func TestReviewsThatHangInOneWorkspaceDelayNoOther(t *testing.T) {
	for trusted, limit := range map[bool]int{false: maxUntrustedReviews, true: maxTrustedReviews} {
		bubble.Test(t, func(t *testing.T) {
			var (
				hanging atomic.Bool
				hung    atomic.Int32
			)
			cache := NewCache(reviewerFunc(func(ctx context.Context) (Access, error) {
				if hanging.Load() {
					hung.Add(1)
					<-ctx.Done()
				}
				return Access{Verbs: []string{"view"}}, nil
			}))
			var flood sync.WaitGroup
			defer flood.Wait()
			startFlood := func() {
				for n := range 1000 {
					flood.Go(func() { _, _ = cache.Review(t.Context(), strconv.Itoa(n), VaultOf("busy")) })
				}
				synctest.Wait()
			}
			reviewNeighbour := func() {
				began := time.Now()
				_, err := cache.Review(t.Context(), "token", VaultOf("neighbour"))
				require.NoError(t, err)
				require.Zero(t, time.Since(began))
			}
			if trusted {
				startFlood()
				reviewNeighbour()
				time.Sleep(TTL) // the bubble's clock
			}

			hanging.Store(true)
			startFlood()
			require.EqualValues(t, limit, hung.Load())
			hanging.Store(false)
			reviewNeighbour()
		})
	}
}
