package activity

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/bubble"
	"slipway.dev/slipway/pkg/internal/state"
)

func TestIdleSince(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		tracker := NewTracker(state.Use{At: time.Now().Add(-time.Hour), By: "earlier"})
		require.Zero(t, tracker.IdleSince(), "the cluster is not sleepable")
		sleepable := time.Now().Add(-time.Minute)
		tracker.SetSleepableSince(sleepable)
		require.Equal(t, sleepable, tracker.IdleSince())

		end := tracker.KeepAwake()
		require.Zero(t, tracker.IdleSince())
		end()
		tracker.RecordProviderRequest()
		require.Equal(t, sleepable, tracker.IdleSince(), "neither request was a use")

		end = tracker.Begin("user")
		time.Sleep(time.Minute) // the bubble's clock
		require.Zero(t, tracker.IdleSince())
		end()
		require.Equal(t, time.Now(), tracker.IdleSince())
	})
}

func TestTheLastUseIsByTheUserWithTheMostOpenRequests(t *testing.T) {
	for want, users := range map[string][]string{"a": {"b", "a", "c"}, "b": {"b", "b", "a"}, "node": nil} {
		tracker := NewTracker(state.Use{})
		for _, user := range users {
			tracker.Begin(user)
		}
		tracker.Touch("node")
		require.Equal(t, want, tracker.LastUse().By)
	}
}
