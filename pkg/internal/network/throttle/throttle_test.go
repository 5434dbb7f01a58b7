package throttle

import (
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestFailuresAreCountedByAddressAndForgiven(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var failures Failures
		for range failureBurst {
			require.Nil(t, failures.Count(netip.MustParseAddr("2001:db8::1")))
		}
		require.NotNil(t, failures.Count(netip.MustParseAddr("2001:db8::2")))
		require.Nil(t, failures.Count(netip.MustParseAddr("2001:db8:1::1")))
		time.Sleep(time.Second) // the bubble's clock
		require.Nil(t, failures.Count(netip.MustParseAddr("2001:db8::1")))
	})
}

func TestAPlaceIsGivenBackOnce(t *testing.T) {
	var counter Counter[string]
	first := counter.Take("a", 2)
	require.NotNil(t, counter.Take("a", 2))
	require.Nil(t, counter.Take("a", 2))
	require.NotNil(t, counter.Take("b", 2))
	first()
	first()
	require.NotNil(t, counter.Take("a", 2))
	require.Nil(t, counter.Take("a", 2))
}
