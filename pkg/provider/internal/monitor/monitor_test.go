package monitor

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/health/hoststatus"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/process/fdpass"
	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
)

func startMonitor(t testing.TB) *Monitor {
	dir, err := state.Open(t.TempDir())
	require.NoError(t, err)
	holdLock(t, dir.LockFile(state.RoleProvider))
	m, err := Start(t.Context(), dir, "127.0.0.1:0")
	require.NoError(t, err)
	return m
}

func holdLock(t testing.TB, path string) {
	lock, err := proclock.TryAcquire(path)
	require.NoError(t, err)
	t.Cleanup(func() { lock.Close() })
	require.NoError(t, lock.SetPID(os.Getpid()))
}

func get(t testing.TB, m *Monitor, path string, wantCode int) string {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, m.url+path, nil)
	require.NoError(t, err)
	resp, err := http.DefaultClient.Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	require.Equal(t, wantCode, resp.StatusCode, string(body))
	return string(body)
}

func addSleeper(t testing.TB, dir state.Dir, name string) *state.Cluster {
	ca, err := pki.NewCA("test")
	require.NoError(t, err)
	cluster := &state.Cluster{
		ID: state.NewID(), Lifecycle: state.Active, Power: v1alpha1.PowerAuto,
		Owner:             state.Owner{LogicalCluster: "abc", Workspace: "root:team", Name: name},
		AdminCertificates: []state.Credential{{Expires: time.Unix(1, 0)}, {Expires: time.Unix(2, 0)}},
	}
	folder := dir.Cluster(cluster.ID)
	require.NoError(t, dir.Create(cluster, &state.Keys{ServerCA: ca}))
	require.NoError(t, folder.SaveKeeperState(state.KeeperState{Asleep: true}))
	require.NoError(t, os.WriteFile(folder.DatastoreFile(), make([]byte, 100), 0o600))
	return cluster
}

// addKeeper gives a cluster a keeper that answers a watch with reply, or hangs if that is nil.
func addKeeper(t testing.TB, dir state.ClusterDir, reply json.RawMessage) {
	holdLock(t, dir.KeeperLock())
	l, err := fdpass.Listen(dir.KeeperSocket())
	require.NoError(t, err)
	t.Cleanup(func() { l.Close() })
	go func() {
		for reply != nil {
			accepted, err := l.AcceptUnix()
			if err != nil {
				return
			}
			var request keeperlink.Request
			conn := fdpass.Conn{UnixConn: accepted}
			if _, err := conn.Receive(&request); err == nil && request.Op == keeperlink.OpWatch {
				_ = conn.Send(reply)
			}
			conn.Close()
		}
	}()
}

// attach ends the provider's start, with the results of its checks. Its vault server is sealed.
func attach(m *Monitor, kcp, workers error) {
	m.Attach(Provider{
		KCP:     func() error { return kcp },
		Workers: func() error { return workers },
		Vault:   func() error { return errors.New("sealed") },
	})
}

// addSleepers adds n sleeping clusters. A link is read like a folder, and is far quicker to create and to remove.
func addSleepers(t testing.TB, dir state.Dir, n int) {
	model := addSleeper(t, dir, "model")
	for range n - 1 {
		require.NoError(t, os.Symlink(string(model.ID), string(dir.Cluster(state.NewID()))))
	}
}

// addHungKeepers adds twenty clusters whose keepers hang. Asked one after another, they would take five times
// scrapeTimeout.
func addHungKeepers(t testing.TB, dir state.Dir) {
	for range 20 {
		addKeeper(t, dir.Cluster(addSleeper(t, dir, "frozen").ID), nil)
	}
}

func BenchmarkScrapeOfAThousandClusters(b *testing.B) {
	m := startMonitor(b)
	addSleepers(b, m.dir, 1000)
	scrape := func(b *testing.B) {
		for b.Loop() {
			b.ReportMetric(float64(len(get(b, m, "/metrics", http.StatusOK))), "bytes/scrape")
		}
	}
	b.Run("asleep", scrape)
	addHungKeepers(b, m.dir)
	b.Run("with twenty hung keepers", scrape)
}

func TestAScrapeHasFixedSeriesForEachClusterAndOutlastsKeepersThatHang(t *testing.T) {
	t.Parallel()
	m := startMonitor(t)
	addSleepers(t, m.dir, 9)
	last := addSleeper(t, m.dir, "last")
	scrape := get(t, m, "/metrics", http.StatusOK)
	require.Equal(t, 6*10, strings.Count(scrape, `workspace="root:team"`))
	require.NoFileExists(t, m.dir.Cluster(last.ID).KeeperLock())
	require.Contains(t, scrape,
		fmt.Sprintf(`{certificate="kubeconfig",cluster="last",id=%q,workspace="root:team"} 2`+"\n", last.ID))

	addHungKeepers(t, m.dir)
	addKeeper(t, m.dir.Cluster(addSleeper(t, m.dir, "old").ID), json.RawMessage(`{"status":{"state":"Ready"}}`))
	require.NoError(t, os.WriteFile(m.dir.Cluster(last.ID).File("cluster.json"), []byte("{"), 0o600))
	scrape = get(t, m, "/metrics", http.StatusOK)
	for name, count := range map[string]int{"Asleep": 9, "NotAnswering": 20, "Ready": 1, "Unreadable": 1, "Failed": 0} {
		require.Contains(t, scrape, fmt.Sprintf("slipway_clusters{state=%q} %d\n", name, count))
	}
	require.Contains(t, scrape, "slipway_awake 21\n")
	require.Contains(t, scrape, `slipway_cluster_memory_bytes{cluster="frozen"`)
	require.NotContains(t, scrape, "slipway_cluster_open_requests{")
	problems, err := promlint.New(strings.NewReader(scrape)).Lint()
	require.NoError(t, err)
	require.Empty(t, problems)
}

func TestATenantsPathMakesNoMoreSeries(t *testing.T) {
	m := startMonitor(t)
	renamed, wordy := addSleeper(t, m.dir, "renamed"), addSleeper(t, m.dir, "wordy")
	wordy.Owner.Workspace = "root:" + strings.Repeat("x", 1<<16)
	require.NoError(t, m.dir.Cluster(wordy.ID).Save(wordy))
	get(t, m, "/metrics", http.StatusOK)
	renamed.Owner.Workspace = "root:other"
	require.NoError(t, m.dir.Cluster(renamed.ID).Save(renamed))
	scrape := get(t, m, "/metrics", http.StatusOK)
	require.Equal(t, 6, strings.Count(scrape, `workspace="root:team"`))
	require.Equal(t, 6, strings.Count(scrape, `workspace="abc"`))
}

func TestAHostsTotalsOutlastItsClusters(t *testing.T) {
	m := startMonitor(t)
	reports := newReportCollector(m.dir)
	cluster := addSleeper(t, m.dir, "dev")
	m.registry.Unregister(reports) // This removes Start's collector, which has the same descriptions.
	m.registry.MustRegister(reports)
	for range 2 {
		reports.add(&keeperlink.Report{
			ID: cluster.ID, LatencyBuckets: [11]uint64{1: 3, 10: 1},
			Requests: []keeperlink.RequestCount{
				{Route: "direct", Class: "5xx", Count: 3}, {Route: "later", Class: "ok", Count: 1},
			},
			Events: []keeperlink.Event{
				{Kind: keeperlink.Woke, Duration: 3 * time.Second},
				{Kind: keeperlink.Crashed}, {Kind: keeperlink.RollFailed}, {Kind: "later"},
			},
		})
	}
	require.Equal(t, requestCount{all: 8, failed: 6}, reports.requestsOf(cluster.ID))
	require.NoError(t, m.dir.Remove(cluster.ID))
	reports.add(&keeperlink.Report{ID: state.NewID()})
	require.Zero(t, reports.requestsOf(cluster.ID))
	scrape := get(t, m, "/metrics", http.StatusOK)
	require.NotContains(t, scrape, "later")
	for _, line := range []string{
		`slipway_requests_total{answer="5xx",route="direct"} 6`, "slipway_wake_duration_seconds_sum 6",
		`slipway_request_duration_seconds_bucket{le="60"} 6`, "slipway_request_duration_seconds_count 8",
		"slipway_control_plane_failures_total 2", "slipway_roll_failures_total 2",
	} {
		require.Contains(t, scrape, line+"\n")
	}
}

func TestTheProviderAnswersItsOwnChecksWithNoEndpoint(t *testing.T) {
	dir, err := state.Open(t.TempDir())
	require.NoError(t, err)
	holdLock(t, dir.LockFile(state.RoleProvider))
	require.NoError(t, hoststatus.CheckProvider(t.Context(), dir), "it has no socket yet")
	m, err := Start(t.Context(), dir, "")
	require.NoError(t, err)
	require.Empty(t, dir.MetricsURL())
	require.EqualError(t, hoststatus.CheckProvider(t.Context(), dir),
		"its check of kcp failed: the provider is still starting")

	attach(m, nil, nil)
	require.NoError(t, hoststatus.CheckProvider(t.Context(), dir), "no front runs, which is not the provider's fault")
	attach(m, errors.New("refused"), errors.New("hung"))
	require.EqualError(t, hoststatus.CheckProvider(t.Context(), dir),
		"its check of workers failed: hung; that of kcp failed: refused")
}

func TestEachCheckCanFail(t *testing.T) {
	t.Parallel()
	m := startMonitor(t)
	get(t, m, "/livez", http.StatusOK)
	answer := get(t, m, "/readyz", http.StatusServiceUnavailable)
	require.Contains(t, answer, "[-]kcp failed: the provider is still starting")
	require.Contains(t, answer, "[-]front failed: no front runs")

	attach(m, nil, nil)
	holdLock(t, m.dir.LockFile(state.RoleFront)) // It has no socket yet.
	get(t, m, "/readyz", http.StatusOK)
	for _, line := range []string{"slipway_front_up 1", "slipway_kcp_up 1", "slipway_vault_up 0"} {
		require.Contains(t, get(t, m, "/metrics", http.StatusOK), "\n"+line+"\n")
	}

	attach(m, errors.New("away"), nil)
	frozen, err := fdpass.ListenStream(m.dir.FrontMetricsSocket())
	require.NoError(t, err)
	defer frozen.Close()
	get(t, m, "/livez", http.StatusOK)
	require.Contains(t, get(t, m, "/readyz", http.StatusServiceUnavailable),
		"[-]kcp failed: away\n[-]front failed: the front does not answer")
	require.Contains(t, get(t, m, "/metrics", http.StatusOK), "\nslipway_front_up 0\n")

	attach(m, nil, errors.New("hung"))
	require.Contains(t, get(t, m, "/livez", http.StatusServiceUnavailable), "[+]state ok\n[-]workers failed: hung")
	require.NoError(t, os.RemoveAll(string(m.dir)))
	require.Contains(t, get(t, m, "/healthz", http.StatusServiceUnavailable), "[-]state failed")
	require.Contains(t, get(t, m, "/readyz", http.StatusServiceUnavailable), "[-]disk failed")
}
