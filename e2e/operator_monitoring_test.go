//go:build e2e

package e2e

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/e2e/internal/stack"
)

// sumOfSamples adds up the samples of a scrape whose lines start with a match of the pattern.
func sumOfSamples(scrape, pattern string) (sum float64) {
	for _, line := range regexp.MustCompile(`(?m)^`+pattern+`.*$`).FindAllString(scrape, -1) {
		value, _ := strconv.ParseFloat(line[strings.LastIndex(line, " ")+1:], 64)
		sum += value
	}
	return sum
}

// metricsEndpoint is the shared instance's. Other tests add to its counters too.
type metricsEndpoint struct {
	config   *rest.Config
	baseline string
}

// waitForIncrease waits until each pattern's samples exceed those of the baseline, and returns the last scrape.
func (m metricsEndpoint) waitForIncrease(t *testing.T, patterns ...string) (scrape string) {
	t.Helper()
	stack.Eventually(t, "metrics to increase", func() error {
		_, scrape = get(t, m.config, "/metrics")
		for _, pattern := range patterns {
			if sum := sumOfSamples(scrape, pattern); sum <= sumOfSamples(m.baseline, pattern) {
				return fmt.Errorf("%s is %v", pattern, sum)
			}
		}
		return nil
	})
	return scrape
}

func TestMonitoring(t *testing.T) {
	parallel(t, 40*time.Second)
	metrics := metricsEndpoint{config: &rest.Config{Host: strings.TrimSuffix(shared.Status(t).Metrics, "/metrics")}}
	_, metrics.baseline = get(t, metrics.config, "/metrics")
	w := shared.Workspace(t, stack.Bound, "alice")
	c := w.CreateMinimal(t, "watched")
	requireAuthenticated(t, c.Login)
	requireAuthenticated(t, w.Virtual(t, c))
	w.Plugin("roll", "watched").Run(t)
	ownLabels := `\{.*cluster="watched",id="` + c.ID() + `".*workspace="` + w.Path + `"`
	requests, datastore := "slipway_cluster_requests_total"+ownLabels, "slipway_cluster_datastore_bytes"+ownLabels

	t.Run("one scrape has all three processes, and every documented metric", func(t *testing.T) {
		scrape := metrics.waitForIncrease(t, requests, datastore, "slipway_cluster_memory_bytes"+ownLabels,
			"slipway_create_duration_seconds_count", "slipway_roll_duration_seconds_count",
			"slipway_request_duration_seconds_count",
			`slipway_requests_total\{answer="ok",route="direct"`, `slipway_requests_total\{answer="ok",route="virtual"`,
			`slipway_front_requests_total\{answer="ok"`, `slipway_front_connections_total\{outcome="passed"`)
		assertDocumentedMetrics(t, scrape)
		for _, certificate := range []string{"authority", "kubeconfig", "k3s"} {
			stack.Contains(t, scrape, `{certificate="`+certificate+`",cluster="watched",id="`+c.ID())
		}
	})
	t.Run("readyz and slipway status", func(t *testing.T) {
		stack.Eventually(t, "the host to be ready", func() error {
			_, body := get(t, metrics.config, "/readyz")
			return stack.Expect(strings.Contains(body, "[+]kcp ok") && !strings.Contains(body, "[-]"), "%s", body)
		})
		for _, listed := range shared.Status(t).Clusters {
			if listed.ID == c.ID() {
				assert.Equal(t, "Awake", listed.Power)
				assert.Greater(t, listed.MemoryBytes, int64(100e6))
			}
		}
	})
	t.Run("scrapes neither keep a cluster awake nor wake it", func(t *testing.T) {
		w.Patch(t, "watched", `{"idleTimeout":"2s"}`)
		metrics.waitForIncrease(t, `slipway_cluster_info\{cluster="watched",id="`+c.ID()+`",state="Asleep"`)
		metrics.waitForIncrease(t, `slipway_frozen\{`)
		assert.True(t, shared.Status(t).Cluster(c.ID()).Frozen, "a scrape has thawed it")
		sleepCluster(t, w, shared, c)
		metrics.waitForIncrease(t, requests, datastore, "slipway_roll_duration_seconds_count")
		assert.Zero(t, shared.Status(t).PID("keeper", c.ID()), "a scrape has started a keeper")

		requireAuthenticated(t, c.Login)
		metrics.waitForIncrease(t, "slipway_wake_duration_seconds_count")
	})
	t.Run("each log line about a cluster names it", func(t *testing.T) { testLogAttributes(t, w, c) })
}

// assertDocumentedMetrics checks that a scrape has each metric that the alerts, the dashboard and the manual name.
func assertDocumentedMetrics(t *testing.T, scrape string) {
	t.Helper()
	for _, file := range []string{
		"config/monitoring/alerts.yaml", "config/monitoring/dashboard.json", "docs/reference/monitoring.md",
	} {
		names := regexp.MustCompile(`\b(slipway|process)_\w*[a-z]\b`).FindAllString(readFile(t, "..", file), -1)
		require.NotEmpty(t, names, "%s names no metric", file)
		for _, name := range names {
			found := regexp.MustCompile(`(?m)^(# TYPE )?` + name + `[{ ]`).MatchString(scrape)
			assert.True(t, found, "%s names %s, which the scrape lacks", file, name)
		}
	}
}

func testLogAttributes(t *testing.T, w stack.Workspace, c stack.Cluster) {
	attributes := "workspace=" + w.Path + " cluster=" + c.Name
	keeperLog := readFile(t, shared.ClusterDir(c.ID()), "logs", "keeper.log")
	stack.Contains(t, keeperLog, "id="+c.ID())
	for line := range strings.Lines(keeperLog) {
		stack.Contains(t, line, attributes)
	}

	providerLog := readFile(t, shared.Dir, "logs", "provider.log")
	stack.Contains(t, providerLog, "id="+c.ID())
	for line := range strings.Lines(providerLog) {
		if strings.Contains(line, c.ID()) {
			stack.Contains(t, line, attributes)
		}
	}
}
