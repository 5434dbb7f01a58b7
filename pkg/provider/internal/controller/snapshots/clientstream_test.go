package snapshots

import (
	"context"
	"crypto/rand"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/bubble"
	"slipway.dev/slipway/pkg/internal/network/connlistener"
)

func TestAClientThatStallsLosesItsTurn(t *testing.T) {
	for name, use := range map[string]func(*clientStream) (int64, error){
		"an import": func(s *clientStream) (int64, error) { return io.Copy(io.Discard, s) },
		"an export": func(s *clientStream) (int64, error) { return io.Copy(s, rand.Reader) },
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				listener, protocols, result := connlistener.New(), new(http.Protocols), make(chan error)
				protocols.SetUnencryptedHTTP2(true)
				server := &http.Server{Protocols: protocols, ReadHeaderTimeout: time.Second}
				server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					_, err := use(&clientStream{ctx: r.Context(), request: r, response: w})
					result <- err
				})
				go func() { _ = server.Serve(listener) }()
				defer server.Close()

				transport := &http.Transport{Protocols: protocols}
				transport.DialContext = func(context.Context, string, string) (net.Conn, error) {
					own, theirs := net.Pipe()
					listener.Deliver(theirs)
					return own, nil
				}
				silent, _ := io.Pipe()
				request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, "http://provider", silent)
				require.NoError(t, err)
				go func() {
					if response, err := transport.RoundTrip(request); err == nil {
						<-t.Context().Done()
						response.Body.Close()
					}
				}()

				start := time.Now()
				require.ErrorIs(t, <-result, errInterrupted)
				require.Equal(t, stallTimeout, time.Since(start))
			})
		})
	}
}
