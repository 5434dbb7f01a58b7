package backoff

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestPausesGrowAndAreForgotten(t *testing.T) {
	b := Backoff{Max: 3 * initialDelay}
	var delays []time.Duration
	for _, ran := range []time.Duration{0, 0, 0, 0, 0, stableAfter, 0} {
		delays = append(delays, b.After(ran))
	}
	require.Equal(t, []time.Duration{
		0, initialDelay, 2 * initialDelay, 3 * initialDelay, 3 * initialDelay, 0, initialDelay,
	}, delays)
}
