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

func started(t *testing.T) *Monitor {
	dir, err := state.Open(t.TempDir())
	require.NoError(t, err)
	hold(t, dir.LockFile(state.RoleProvider))
	m, err := Start(t.Context(), dir, "127.0.0.1:0")
	require.NoError(t, err)
	return m
}

func hold(t *testing.T, path string) {
	lock, err := proclock.TryAcquire(path)
	require.NoError(t, err)
	t.Cleanup(func() { lock.Close() })
	require.NoError(t, lock.SetPID(os.Getpid()))
}

func get(t *testing.T, m *Monitor, path string, wantCode int) string {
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

func addSleeper(t *testing.T, dir state.Dir, name string) *state.Cluster {
	ca, err := pki.NewCA("test")
	require.NoError(t, err)
	cluster := &state.Cluster{
		ID: state.NewID(), Lifecycle: state.Active, Power: v1alpha1.PowerAuto, Owner: state.Owner{LogicalCluster: "abc", Workspace: "root:team", Name: name},
		Credentials: []state.Credential{{Expires: time.Unix(1, 0)}, {Expires: time.Unix(2, 0)}},
	}
	folder := dir.Cluster(cluster.ID)
	require.NoError(t, dir.Create(cluster, &state.Keys{ServerCA: ca}))
	require.NoError(t, folder.SaveKeeperState(state.KeeperState{Asleep: true}))
	require.NoError(t, os.WriteFile(folder.DatastoreFile(), make([]byte, 100), 0o600))
	return cluster
}

// addKeeper gives a cluster one that answers a watch with reply, or hangs without one.
func addKeeper(t *testing.T, dir state.ClusterDir, reply json.RawMessage) {
	hold(t, dir.KeeperLock())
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

func TestAScrapeIsBoundedWithAThousandClustersAndKeepersThatHang(t *testing.T) {
	m := started(t)
	model, last := addSleeper(t, m.dir, "model"), addSleeper(t, m.dir, "last")
	for range 998 { // a link is read like a folder, and is far quicker to make and to remove
		require.NoError(t, os.Symlink(string(model.ID), string(m.dir.Cluster(state.NewID()))))
	}
	began := time.Now()
	scrape := get(t, m, "/metrics", http.StatusOK)
	t.Logf("all asleep: %s, %d bytes", time.Since(began), len(scrape))
	require.Equal(t, 6*1000, strings.Count(scrape, `workspace="root:team"`))
	require.NoFileExists(t, m.dir.Cluster(last.ID).KeeperLock())
	require.Contains(t, scrape, fmt.Sprintf(`{certificate="kubeconfig",cluster="last",id=%q,workspace="root:team"} 2`+"\n", last.ID))

	for range 20 {
		addKeeper(t, m.dir.Cluster(addSleeper(t, m.dir, "frozen").ID), nil)
	}
	addKeeper(t, m.dir.Cluster(addSleeper(t, m.dir, "old").ID), json.RawMessage(`{"status":{"state":"Ready"}}`))
	require.NoError(t, os.WriteFile(m.dir.Cluster(last.ID).File("cluster.json"), []byte("{"), 0o600))
	began = time.Now()
	scrape = get(t, m, "/metrics", http.StatusOK) // one after another, they would take five times the timeout
	t.Logf("with twenty that hang: %s", time.Since(began))
	for name, count := range map[string]int{"Asleep": 999, "NotAnswering": 20, "Ready": 1, "Unreadable": 1, "Failed": 0} {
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
	m := started(t)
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
	m := started(t)
	totals, cluster := newTotals(m.dir), addSleeper(t, m.dir, "dev")
	m.registry.Unregister(totals) // Start's, which is told by its descriptions
	m.registry.MustRegister(totals)
	for range 2 {
		totals.add(&keeperlink.Report{
			ID: cluster.ID, Waits: [11]uint64{1: 3, 10: 1},
			Requests: []keeperlink.Requests{{Route: "direct", Answer: "5xx", Count: 3}, {Route: "later", Answer: "ok", Count: 1}},
			Events:   []keeperlink.Event{{Kind: keeperlink.Woke, Took: 3 * time.Second}, {Kind: keeperlink.Crashed}, {Kind: keeperlink.RollFailed}, {Kind: "later"}},
		})
	}
	require.Equal(t, requestCount{all: 8, failed: 6}, totals.of(cluster.ID))
	require.NoError(t, m.dir.Remove(cluster.ID))
	totals.add(&keeperlink.Report{ID: state.NewID()})
	require.Zero(t, totals.of(cluster.ID))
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
	hold(t, dir.LockFile(state.RoleProvider))
	require.NoError(t, hoststatus.CheckProvider(t.Context(), dir), "as one of an earlier release")
	m, err := Start(t.Context(), dir, "")
	require.NoError(t, err)
	require.Empty(t, dir.MetricsURL())
	require.EqualError(t, hoststatus.CheckProvider(t.Context(), dir), "its check of kcp failed: the provider is still starting")

	m.Attach(Provider{KCP: func() error { return nil }, Workers: func() error { return nil }})
	require.NoError(t, hoststatus.CheckProvider(t.Context(), dir), "no front runs, which is not the provider's fault")
	m.Attach(Provider{KCP: func() error { return errors.New("refused") }, Workers: func() error { return errors.New("hung") }})
	require.EqualError(t, hoststatus.CheckProvider(t.Context(), dir), "its check of workers failed: hung; that of kcp failed: refused")
}

func TestEachCheckCanFail(t *testing.T) {
	m := started(t)
	get(t, m, "/livez", http.StatusOK)
	said := get(t, m, "/readyz", http.StatusServiceUnavailable)
	require.Contains(t, said, "[-]kcp failed: the provider is still starting")
	require.Contains(t, said, "[-]front failed: no front runs")

	provide := func(kcp, workers error) {
		m.Attach(Provider{KCP: func() error { return kcp }, Workers: func() error { return workers }, Vault: func() error { return errors.New("sealed") }})
	}
	provide(nil, nil)
	hold(t, m.dir.LockFile(state.RoleFront)) // with no socket, as one of an earlier release
	get(t, m, "/readyz", http.StatusOK)
	for _, line := range []string{"slipway_front_up 1", "slipway_kcp_up 1", "slipway_vault_up 0"} {
		require.Contains(t, get(t, m, "/metrics", http.StatusOK), "\n"+line+"\n")
	}

	provide(errors.New("away"), nil)
	frozen, err := fdpass.ListenStream(m.dir.FrontMetricsSocket())
	require.NoError(t, err)
	defer frozen.Close()
	get(t, m, "/livez", http.StatusOK)
	require.Contains(t, get(t, m, "/readyz", http.StatusServiceUnavailable), "[-]kcp failed: away\n[-]front failed: the front does not answer")
	require.Contains(t, get(t, m, "/metrics", http.StatusOK), "\nslipway_front_up 0\n")

	provide(nil, errors.New("hung"))
	require.Contains(t, get(t, m, "/livez", http.StatusServiceUnavailable), "[+]state ok\n[-]workers failed: hung")
	require.NoError(t, os.RemoveAll(string(m.dir)))
	require.Contains(t, get(t, m, "/healthz", http.StatusServiceUnavailable), "[-]state failed")
	require.Contains(t, get(t, m, "/readyz", http.StatusServiceUnavailable), "[-]disk failed")
}
