package throttle

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/bubble"
)

func TestFailuresAreLimitedBySourceAndRecover(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		var failures LoginLimiter
		for range failureBurst {
			require.Nil(t, failures.Record(netip.MustParseAddr("2001:db8::1")))
		}
		require.NotNil(t, failures.Record(netip.MustParseAddr("2001:db8::2")))
		require.Nil(t, failures.Record(netip.MustParseAddr("2001:db8:1::1")))
		time.Sleep(time.Second) // the bubble's clock
		require.Nil(t, failures.Record(netip.MustParseAddr("2001:db8::1")))
	})
}
