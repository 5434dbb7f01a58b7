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
	direct.Count(httpmetrics.ServerError, 5*time.Millisecond)
	for range 2 * maxEvents {
		recorder.RecordEvent(keeperlink.Crashed, 0)
	}
	recorder.Flush()
	direct.Count(httpmetrics.ServerError, time.Hour)

	reports := make(chan *keeperlink.Report)
	require.NoError(t, keeperlink.ServeReports(t.Context(), dir, func(r *keeperlink.Report) { reports <- r }))
	recorder.Flush()
	first := <-reports
	require.Equal(t, []keeperlink.RequestCount{{Route: "direct", Class: "5xx", Count: 2}}, first.Requests)
	require.Equal(t, [...]uint64{0: 1, len(keeperlink.LatencyBounds): 1}, first.LatencyBuckets)
	require.Len(t, first.Events, maxEvents)

	node.Count(httpmetrics.OK, time.Second)
	recorder.Flush()
	require.Equal(t, &keeperlink.Report{
		ID:             "one",
		Requests:       []keeperlink.RequestCount{{Route: "node", Class: "ok", Count: 1}},
		LatencyBuckets: [len(first.LatencyBuckets)]uint64{4: 1},
		LatencySum:     time.Second,
	}, <-reports)
}
