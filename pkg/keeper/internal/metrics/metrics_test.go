package metrics

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/network/httpmetrics"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
)

func TestCountsWaitForAProviderAndReachItOnce(t *testing.T) {
	dir, err := state.Open(t.TempDir())
	require.NoError(t, err)
	recorder := NewRecorder(dir, "one")
	direct := recorder.NewRequestCounter(keeperlink.RouteDirect)
	node := recorder.NewRequestCounter(keeperlink.RouteNode)
	direct.Count(httpmetrics.Failed, 5*time.Millisecond)
	for range 2 * maxEvents {
		recorder.RecordEvent(keeperlink.Crashed, 0)
	}
	recorder.Flush()
	direct.Count(httpmetrics.Failed, time.Hour)

	reports := make(chan *keeperlink.Report)
	require.NoError(t, keeperlink.ServeReports(t.Context(), dir, func(r *keeperlink.Report) { reports <- r }))
	recorder.Flush()
	first := <-reports
	require.Equal(t, []keeperlink.Requests{{Route: "direct", Answer: "5xx", Count: 2}}, first.Requests)
	require.Equal(t, [...]uint64{0: 1, len(keeperlink.WaitBounds): 1}, first.Waits)
	require.Len(t, first.Events, maxEvents)

	node.Count(httpmetrics.OK, time.Second)
	recorder.Flush()
	require.Equal(t, &keeperlink.Report{
		ID:       "one",
		Requests: []keeperlink.Requests{{Route: "node", Answer: "ok", Count: 1}},
		Waits:    [len(first.Waits)]uint64{4: 1},
		Waited:   time.Second,
	}, <-reports)
}
