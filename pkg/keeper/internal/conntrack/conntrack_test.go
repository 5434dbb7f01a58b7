package conntrack

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/bubble"
	"slipway.dev/slipway/pkg/internal/network/connlistener"
)

func TestATrackerClosesOnlyWhenQuietAndEmpty(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		tracker := NewTracker()
		require.False(t, tracker.TryClose(), "a new keeper waits for the client that started it")

		// A client keeps an idle connection open.
		listener := connlistener.New()
		go func() { _ = tracker.Serve(t.Context(), listener, func() *http.Server { return &http.Server{} }) }()
		client, server := net.Pipe()
		defer client.Close()
		time.Sleep(QuietPeriod) // the bubble's clock
		listener.Deliver(tracker.Track(server))
		fmt.Fprint(client, "GET / HTTP/1.1\r\nHost: cluster\r\n\r\n")
		go func() { _, _ = io.Copy(io.Discard, client) }()
		require.False(t, tracker.TryClose())
		synctest.Wait()
		require.False(t, tracker.Empty(), "a recent connection is left open")

		time.Sleep(QuietPeriod)
		require.False(t, tracker.TryClose())
		synctest.Wait()
		require.True(t, tracker.Empty(), "the idle connection has been closed")
		require.True(t, tracker.TryClose())
		require.Nil(t, tracker.Add())
	})
}
