package backoff

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestPausesGrowAndAreForgotten(t *testing.T) {
	b := Backoff{Max: 3 * first}
	var pauses []time.Duration
	for _, ran := range []time.Duration{0, 0, 0, 0, 0, steady, 0} {
		pauses = append(pauses, b.After(ran))
	}
	require.Equal(t, []time.Duration{0, first, 2 * first, 3 * first, 3 * first, 0, first}, pauses)
}
