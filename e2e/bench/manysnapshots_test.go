//go:build e2e

package bench

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

var usualSnapshots = flag.Int("snapshots", 100, "TestManySnapshots compares this many Snapshots with ten times as many")

const (
	snapshotsPath = "/apis/slipway.dev/v1alpha1/snapshots"
	// snapshotRounds is how often each operation is timed at each size.
	snapshotRounds = 11
)

// snapshotSeries is the Snapshots of one cluster, which are named by their numbers.
type snapshotSeries struct {
	api   rest.Interface
	count int
}

// TestManySnapshots compares a workspace at two numbers of Snapshots. The one that is timed is the last of them, so the
// workspace stays within its default limit.
func TestManySnapshots(t *testing.T) {
	in := stack.Start(t)
	w := in.Demo()
	w.Create(t, "source", "--power=On")
	series, provider := &snapshotSeries{api: w.Client(t).RESTClient()}, in.PID(t, "provider", "")

	var costs [][]float64
	sizes := []int{*usualSnapshots, 10 * *usualSnapshots}
	for _, size := range sizes {
		for series.count < size-1 {
			series.take(t)
		}
		times := make([][]float64, 3)
		memory := peakMemory(provider, func() {
			for range snapshotRounds {
				times[0] = append(times[0], 1000*timed(func() { series.take(t) }))
				times[1] = append(times[1], 1000*timed(func() { require.Len(t, w.Snapshots(t), size) }))
				times[2] = append(times[2], 1000*timed(func() { series.deleteLast(t) }))
			}
		})
		costs = append(costs, append(medians(times), memory))
	}

	figures := []figure{
		{name: "taking one more Snapshot", unit: "ms"},
		{name: "listing the Snapshots", unit: "ms"},
		{name: "deleting a Snapshot", unit: "ms"},
		{name: "the provider's peak memory", unit: "MB"},
	}
	for i := range figures {
		figures[i].name += fmt.Sprintf(", at %d Snapshots beside %d", sizes[1], sizes[0])
		figures[i].slipway, figures[i].baseline, figures[i].target = costs[1][i], costs[0][i], maxRatio(10)
	}
	report(t, figures)
}

func (s *snapshotSeries) lastName() string { return fmt.Sprint("s", s.count) }

// take creates the next Snapshot, and waits until it is Ready.
func (s *snapshotSeries) take(t *testing.T) {
	t.Helper()
	s.count++
	body := fmt.Appendf(nil, `{"apiVersion":"slipway.dev/v1alpha1","kind":"Snapshot","metadata":{"name":%q},`+
		`"spec":{"clusterName":"source"}}`, s.lastName())
	require.NoError(t, s.api.Post().AbsPath(snapshotsPath).Body(body).Do(t.Context()).Error())
	s.awaitLast(t, func(last *v1alpha1.Snapshot) bool {
		return last != nil && meta.IsStatusConditionTrue(last.Status.Conditions, v1alpha1.ConditionReady)
	})
}

// deleteLast deletes the newest Snapshot, and waits until it has gone.
func (s *snapshotSeries) deleteLast(t *testing.T) {
	t.Helper()
	require.NoError(t, s.api.Delete().AbsPath(snapshotsPath, s.lastName()).Do(t.Context()).Error())
	s.awaitLast(t, func(last *v1alpha1.Snapshot) bool { return last == nil })
	s.count--
}

// awaitLast polls the newest Snapshot, much more often than the operations take. done gets nil if it does not exist.
func (s *snapshotSeries) awaitLast(t *testing.T, done func(*v1alpha1.Snapshot) bool) {
	t.Helper()
	check := func(ctx context.Context) (bool, error) {
		body, err := s.api.Get().AbsPath(snapshotsPath, s.lastName()).DoRaw(ctx)
		if apierrors.IsNotFound(err) {
			return done(nil), nil
		}
		var last v1alpha1.Snapshot
		if err == nil {
			err = json.Unmarshal(body, &last)
		}
		return err == nil && done(&last), err
	}
	require.NoError(t, wait.PollUntilContextTimeout(t.Context(), 5*time.Millisecond, stack.Timeout, true, check),
		s.lastName())
}
