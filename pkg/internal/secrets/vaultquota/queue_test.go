package vaultquota

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/bubble"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
)

// The limits on size and count are tested end to end, against a real server.

func TestAWorkspacesRequestsWaitOnlyForItsOwn(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		queue := &Queue{}
		admit := func(workspace vault.Workspace) (done func(), code int) {
			w := httptest.NewRecorder()
			done = queue.Admit(w, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil), workspace)
			return done, w.Code
		}
		start := time.Now()
		var underWay []func()
		for range maxRequests {
			done, _ := admit("busy")
			underWay = append(underWay, done)
		}
		done, _ := admit("neighbour")
		done()
		require.Zero(t, time.Since(start))

		done, code := admit("busy")
		require.Nil(t, done)
		require.Equal(t, http.StatusTooManyRequests, code)
		require.Equal(t, queueTimeout, time.Since(start))

		admitted := make(chan func(), 1)
		go func() {
			done, _ := admit("busy")
			admitted <- done
		}()
		synctest.Wait()
		require.Empty(t, admitted)
		for _, done := range underWay {
			done()
		}
		(<-admitted)()
	})
}

func TestWaitingBodiesAreReadAndBounded(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		const requests, fitting = 20, maxQueuedBytes / vault.MaxBodyBytes
		queue, codes, finish := &Queue{}, make(chan int, requests), make(chan struct{})
		var bodies []*strings.Reader
		for range requests {
			body := strings.NewReader(strings.Repeat("x", vault.MaxBodyBytes))
			bodies = append(bodies, body)
			go func() {
				w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodPut, "/", body)
				if done := queue.Admit(w, r, "ws"); done != nil {
					<-finish
					done()
				}
				codes <- w.Code
			}()
			synctest.Wait()
		}
		require.Len(t, codes, requests-fitting)
		require.Equal(t, http.StatusTooManyRequests, <-codes)
		for i, body := range bodies {
			require.Equal(t, i < fitting, body.Len() == 0, "body %d", i)
		}
		close(finish)
		synctest.Wait()
		require.NotNil(t, queue.queuedBytes.TryAcquireN("ws", maxQueuedBytes, maxQueuedBytes), "bytes stay held")
	})
}
