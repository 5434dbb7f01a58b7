package clusters

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestOnlyWorkersThatAllHangAreStalled(t *testing.T) {
	m, longAgo := newMeter(), time.Now().Add(-2*stallAfter)
	m.working(workers - 1)
	m.moved = longAgo
	require.NoError(t, m.stalled())
	m.working(1)
	require.NoError(t, m.stalled())
	m.moved = longAgo
	require.ErrorContains(t, m.stalled(), "restart the provider")
}
