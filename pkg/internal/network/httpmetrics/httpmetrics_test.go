package httpmetrics

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

type chanCounter chan Class

func (h chanCounter) Count(class Class, _ time.Duration) { h <- class }

func TestEachRequestCountsOnceInItsClass(t *testing.T) {
	canceled, cancel := context.WithCancel(t.Context())
	cancel()
	for _, c := range []struct {
		ctx   context.Context
		codes []int
		want  Class
	}{
		{t.Context(), nil, OK},
		{t.Context(), []int{304}, OK},
		{t.Context(), []int{100, 409}, ClientError},
		{t.Context(), []int{429}, Throttled},
		{t.Context(), []int{503, 200}, ServerError},
		{t.Context(), []int{999}, ServerError},
		{canceled, []int{503}, Canceled},
	} {
		counts := make(chanCounter, 3)
		Instrument(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			for _, code := range c.codes {
				w.WriteHeader(code)
			}
		}), counts).ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(c.ctx, http.MethodGet, "/", nil))
		require.Len(t, counts, 1, c.codes)
		require.Equal(t, c.want, <-counts, c.codes)
	}
}

func TestWatchesAndUpgradesGetThroughAndCountAsTheyOpen(t *testing.T) {
	counts, finish := make(chanCounter, 2), make(chan struct{})
	server := httptest.NewServer(Instrument(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func() { <-finish }()
		if r.URL.Path == "/watch" {
			_, _ = w.Write([]byte("event"))
			_ = http.NewResponseController(w).Flush()
			return
		}
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			t.Cleanup(func() { conn.Close() })
			_, _ = conn.Write([]byte("HTTP/1.1 101 Switching Protocols\r\n\r\n"))
		}
	}), counts))
	defer server.Close()
	defer close(finish)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for _, path := range []string{"/watch", "/exec"} {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, server.URL+path, nil)
		require.NoError(t, err)
		resp, err := server.Client().Do(req)
		require.NoError(t, err)
		resp.Body.Close()
		require.Len(t, counts, 1, path)
		require.Equal(t, OK, <-counts)
	}
}
