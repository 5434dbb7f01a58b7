//go:build e2e

package bench

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/e2e/internal/stack"
)

const (
	requests = 5000
	// settleTime is longer than the two minutes after which Go collects an idle heap.
	settleTime     = 150 * time.Second
	samples        = 12
	sampleInterval = 5 * time.Second
)

func timed(do func()) float64 {
	start := time.Now()
	do()
	return time.Since(start).Seconds()
}

// peakMemory samples a process's anonymous resident memory while do runs.
func peakMemory(pid int, do func()) (megabytes float64) {
	done, ended := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(ended)
		wait.Until(func() {
			kB, _ := strconv.ParseFloat(stack.ProcField(pid, "RssAnon"), 64)
			megabytes = max(megabytes, kB/1024)
		}, 10*time.Millisecond, done)
	}()
	do()
	close(done)
	<-ended
	return megabytes
}

// privateMemory returns the processes' anonymous resident memory, in MB.
func privateMemory(t *testing.T, pids ...int) (sum float64) {
	t.Helper()
	for _, pid := range pids {
		kB, err := strconv.ParseFloat(stack.ProcField(pid, "RssAnon"), 64)
		require.NoError(t, err)
		sum += kB / 1024
	}
	return sum
}

// idleMemory returns the median, over time, of each group's privateMemory.
func idleMemory(t *testing.T, groups ...[]int) []float64 {
	t.Helper()
	<-time.After(settleTime) // being idle is what is measured
	series := make([][]float64, len(groups))
	for range samples {
		for i, pids := range groups {
			series[i] = append(series[i], privateMemory(t, pids...))
		}
		<-time.After(sampleInterval)
	}
	return medians(series)
}

// reader reads from a cluster, on one HTTP/2 connection.
type reader struct {
	client *http.Client
	host   string
}

func newReader(t *testing.T, target *rest.Config) reader {
	t.Helper()
	client, err := rest.HTTPClientFor(target)
	require.NoError(t, err)
	return reader{client, target.Host}
}

// smallObjectPath is the path that each GET reads.
const smallObjectPath = "/api/v1/namespaces/default"

// get returns the length of the response body.
func (r reader) get(ctx context.Context, path string) (int64, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, r.host+path, nil)
	if err != nil {
		return 0, err
	}
	resp, err := r.client.Do(req)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	length, err := io.Copy(io.Discard, resp.Body)
	return length, cmp.Or(err, stack.Expect(resp.StatusCode == http.StatusOK, "%s answers %s", r.host, resp.Status))
}

// medianGET returns each target's median latency in milliseconds. The targets take turns.
func medianGET(t *testing.T, targets ...*rest.Config) []float64 {
	t.Helper()
	var readers []reader
	for _, target := range targets {
		readers = append(readers, newReader(t, target))
	}
	series := make([][]float64, len(targets))
	for range requests {
		for i, r := range readers {
			series[i] = append(series[i], 1000*timed(func() {
				_, err := r.get(t.Context(), smallObjectPath)
				require.NoError(t, err)
			}))
		}
	}
	return medians(series)
}

func medians(series [][]float64) []float64 {
	result := make([]float64, len(series))
	for i, values := range series {
		result[i] = median(values)
	}
	return result
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
