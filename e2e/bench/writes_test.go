//go:build e2e

package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
	"slipway.dev/slipway/internal/pgtest"
)

const warmUp, writeFor = 2 * time.Second, 8 * time.Second

// minWriteRatios are the targets for SQLite, which bare k3s uses too, at each of writerCounts.
var writerCounts, minWriteRatios = []int{1, 16, 64}, []float64{0.85, 1, 1}

// writeSpeed is in writes a second, and in milliseconds.
type writeSpeed struct{ rate, p99 float64 }

// TestWrites runs one target at a time, so that no target's compaction falls into another's measurement.
func TestWrites(t *testing.T) {
	k3s, err := stack.Component("k3s")
	require.NoError(t, err)
	helper := stack.Build(t, "pkg/internal/process/sandbox/insandbox")
	w := stack.Start(t, "--postgres-url-file", pgtest.Start(t).URLFile(t)).Demo()

	b := startBare(t, helper, k3s, t.TempDir())
	baseline := writeSpeeds(t, b.config)
	b.stop()

	var figures []figure
	for _, datastore := range []v1alpha1.Datastore{v1alpha1.DatastoreSQLite, v1alpha1.DatastorePostgres} {
		w.Apply(t, stack.ClusterYAML("written", fmt.Sprintf("{datastore: %s, secrets: {enabled: false}}", datastore)))
		w.Wait(t, "condition=Ready", "cluster", "written")
		c := w.Connect(t, "written")
		if c.Status.Datastore != datastore {
			t.Fatalf("the cluster's datastore is %q, not %s", c.Status.Datastore, datastore)
		}
		for i, slipway := range writeSpeeds(t, c.Config(t)) {
			cell := fmt.Sprintf("%s, %d at once", datastore, writerCounts[i])
			rate := figure{name: "writes to " + cell, unit: "/s", slipway: slipway.rate, baseline: baseline[i].rate}
			if datastore == v1alpha1.DatastoreSQLite {
				rate.target = minRatio(minWriteRatios[i])
			}
			figures = append(figures, rate,
				figure{name: "their p99", unit: "ms", slipway: slipway.p99, baseline: baseline[i].p99})
		}
		w.Plugin("delete", "written").Run(t)
	}
	report(t, figures)
}

// writeSpeeds returns a writeSpeed for each of writerCounts. The writers share one HTTP/2 connection.
func writeSpeeds(t *testing.T, target *rest.Config) (speeds []writeSpeed) {
	t.Helper()
	client := kubernetes.NewForConfigOrDie(target).CoreV1()
	for n := range slices.Max(writerCounts) {
		_, err := client.ConfigMaps("default").Create(t.Context(), writerConfigMap(n, 0), metav1.CreateOptions{})
		require.NoError(t, err)
	}
	<-time.After(5 * time.Second) // for the boot's own work to end

	// A count never repeats, as the apiserver does not store an update that changes nothing.
	counts := make([]int, slices.Max(writerCounts))
	for _, writers := range writerCounts {
		from, series := time.Now().Add(warmUp), make([][]float64, writers)
		group, ctx := errgroup.WithContext(t.Context())
		for n := range writers {
			group.Go(func() error {
				for time.Since(from) < writeFor {
					counts[n]++
					next, start := writerConfigMap(n, counts[n]), time.Now()
					if err := client.RESTClient().Put().Namespace("default").Resource("configmaps").Name(next.Name).
						Body(next).MaxRetries(0).Do(ctx).Error(); err != nil {
						return fmt.Errorf("writer %d of %d: %w", n, writers, err)
					}
					if time.Now().After(from) {
						series[n] = append(series[n], time.Since(start).Seconds()*1000)
					}
				}
				return nil
			})
		}
		require.NoError(t, group.Wait())
		took, all := time.Since(from), slices.Concat(series...)
		slices.Sort(all)
		speeds = append(speeds, writeSpeed{float64(len(all)) / took.Seconds(), all[len(all)*99/100]})
	}
	return speeds
}

// writerConfigMap returns a writer's own ConfigMap, of 1 KB.
func writerConfigMap(writer, count int) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("writer-", writer)},
		Data: map[string]string{"count": fmt.Sprintf("%01000d", count)}}
}
