//go:build e2e

package e2e

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"slipway.dev/slipway/e2e/internal/stack"
)

func fetchText(t *testing.T, url string) string {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	stack.Must(t, err)
	resp, err := http.DefaultClient.Do(req)
	stack.Must(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	stack.Must(t, err)
	return string(body)
}

// sampled returns the sum of the samples whose lines match a pattern.
func sampled(scrape, pattern string) (sum float64) {
	for _, line := range regexp.MustCompile(`(?m)^`+pattern+`.*$`).FindAllString(scrape, -1) {
		value, _ := strconv.ParseFloat(line[strings.LastIndex(line, " ")+1:], 64)
		sum += value
	}
	return sum
}

func TestMonitoring(t *testing.T) {
	t.Parallel()
	url := shared.Status(t).Metrics
	before := fetchText(t, url)
	grown := func(patterns ...string) (scrape string) {
		t.Helper()
		for _, pattern := range patterns {
			stack.Eventually(t, pattern+" to grow", func() error {
				scrape = fetchText(t, url)
				return stack.Holds(sampled(scrape, pattern) > sampled(before, pattern), "it is %v", sampled(scrape, pattern))
			})
		}
		return scrape
	}
	w := shared.Workspace(t, stack.Bound, "alice")
	c := w.Create(t, "watched", "--secrets=false")
	own := `\{.*cluster="watched",id="` + c.ID() + `".*workspace="` + w.Path + `"`
	c.Kubectl("get", "namespaces").Run(t)
	w.Virtual(t, c).Kubectl("get", "namespaces").Run(t)
	w.Kubectl("slipway", "roll", "watched").Run(t)

	t.Log("all three processes are in one scrape, with all that the dashboard, the rules and the manual name")
	scrape := grown(
		"slipway_create_duration_seconds_count", "slipway_roll_duration_seconds_count", "slipway_request_duration_seconds_count",
		`slipway_requests_total\{answer="ok",route="direct"`, `slipway_requests_total\{answer="ok",route="virtual"`,
		`slipway_front_requests_total\{answer="ok"`, `slipway_front_connections_total\{outcome="passed"`,
		"slipway_cluster_requests_total"+own, "slipway_cluster_datastore_bytes"+own, "slipway_cluster_memory_bytes"+own,
	)
	for _, file := range []string{"../config/monitoring/alerts.yaml", "../config/monitoring/dashboard.json", "../docs/monitoring.md"} {
		content, err := os.ReadFile(file)
		stack.Must(t, err)
		names := regexp.MustCompile(`\b(slipway|process)_\w*[a-z]\b`).FindAllString(string(content), -1)
		stack.Must(t, stack.Holds(len(names) > 0, "%s names no metric", file))
		for _, name := range names {
			if !regexp.MustCompile(`(?m)^(# TYPE )?` + name + `[{ ]`).MatchString(scrape) {
				t.Errorf("%s names %s, which no scrape has", file, name)
			}
		}
	}
	for _, certificate := range []string{"authority", "kubeconfig", "k3s"} {
		stack.Contains(t, scrape, `{certificate="`+certificate+`",cluster="watched",id="`+c.ID())
	}
	stack.Eventually(t, "the host to be ready", func() error {
		said := fetchText(t, strings.Replace(url, "/metrics", "/readyz", 1))
		return stack.Holds(strings.Contains(said, "[+]kcp ok") && !strings.Contains(said, "[-]"), "%s", said)
	})
	for _, listed := range shared.Status(t).Clusters {
		if listed.ID == c.ID() && (listed.Power != "Awake" || listed.MemoryBytes < 100e6) {
			t.Errorf("status says %+v of a cluster with a k3s", listed)
		}
	}

	t.Log("scrapes do not keep it awake, or wake it, and what its keeper counted outlasts that")
	w.Patch(t, "watched", `{"idleTimeout":"2s"}`)
	grown(`slipway_cluster_info\{cluster="watched",id="` + c.ID() + `",state="Asleep"`)
	noProcess(t, shared, c.ID())
	grown("slipway_cluster_requests_total"+own, "slipway_cluster_datastore_bytes"+own, "slipway_roll_duration_seconds_count")
	stack.Must(t, stack.Holds(shared.Status(t).PID("keeper", c.ID()) == 0, "a scrape has started a keeper"))
	c.Kubectl("get", "namespaces").Run(t)
	grown("slipway_wake_duration_seconds_count")

	t.Log("each line about it names it")
	for _, file := range []string{filepath.Join(shared.ClusterDir(c.ID()), "logs", "keeper.log"), filepath.Join(shared.Dir, "logs", "provider.log")} {
		log, err := os.ReadFile(file)
		stack.Must(t, err)
		stack.Contains(t, string(log), "id="+c.ID())
		for line := range strings.Lines(string(log)) {
			if filepath.Base(file) == "keeper.log" || strings.Contains(line, c.ID()) {
				stack.Contains(t, line, "workspace="+w.Path+" cluster=watched")
			}
		}
	}
}
