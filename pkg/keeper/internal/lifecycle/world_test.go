package lifecycle

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/stretchr/testify/require"
	"k8s.io/klog/v2"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
	"slipway.dev/slipway/pkg/keeper/internal/conntrack"
	"slipway.dev/slipway/pkg/keeper/internal/forwards"
	"slipway.dev/slipway/pkg/keeper/internal/latest"
	"slipway.dev/slipway/pkg/keeper/internal/metrics"
	"slipway.dev/slipway/pkg/keeper/internal/pause"
	"slipway.dev/slipway/pkg/keeper/internal/proxy"
)

// exitTimeout is how long a keeper may take to exit. It first completes a sleep that has begun.
const exitTimeout = sleepDrainTimeout + time.Second

// lightSleepTime is how long a world's cluster stays frozen.
const lightSleepTime = time.Minute

// fixtures holds what is too slow to create for each world.
type fixtures struct {
	keys        *state.Keys
	certificate tls.Certificate
	// datastore is the file of a bootstrapped datastore, which a fakeProcess cannot create.
	datastore []byte
	// tempDir holds the worlds' folders.
	tempDir string
}

// setUpWorlds prepares the process for running worlds until the test ends, and returns their fixtures.
func setUpWorlds(t *testing.T) (f fixtures) {
	discardLogs(t)
	var err error
	f.keys, err = state.NewKeys(state.NewID())
	require.NoError(t, err)
	f.certificate, err = f.keys.ServerCA.IssueTLS(pki.Leaf{Name: "k3s", Hosts: []string{"localhost"}})
	require.NoError(t, err)

	// On a busy disk, fsync would take ten times as long as all the rest.
	f.tempDir, err = os.MkdirTemp("/dev/shm", "slipway-test-") //nolint:usetesting // t.TempDir is on the disk
	if err != nil {
		f.tempDir = t.TempDir()
	}
	t.Cleanup(func() { os.RemoveAll(f.tempDir) })

	path := filepath.Join(f.tempDir, "state.db")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	keepNone := func(string) bool { return false }
	bootstrap := func(put func(datastore.Entry) error) error {
		return put(datastore.Entry{Key: "/bootstrap/key", Value: []byte("value")})
	}
	require.NoError(t, datastore.Replace(t.Context(), datastore.File(path), keepNone, bootstrap))
	f.datastore, err = os.ReadFile(path)
	require.NoError(t, err)
	return f
}

// discardLogs silences the keeper and its libraries for one test.
func discardLogs(t *testing.T) {
	logger := slog.Default()
	slog.SetDefault(slog.New(slog.DiscardHandler))
	klog.SetSlogLogger(slog.Default())
	logrus.SetOutput(io.Discard)
	t.Cleanup(func() {
		slog.SetDefault(logger)
		klog.ClearLogger()
		logrus.SetOutput(os.Stderr)
	})
}

// keeperProcess is a real Supervisor and a real proxy, wired as a keeper wires them.
type keeperProcess struct {
	*Supervisor
	proxy     *proxy.Proxy
	terminate context.CancelFunc
	// alive is done when the keeper has exited, which also ends its clients' connections.
	alive context.Context
}

func newKeeperProcess(host state.Dir, cluster *state.Cluster, freezer Freezer) *keeperProcess {
	cfg := &Config{
		Host:     host,
		Dir:      host.Cluster(cluster.ID),
		Desired:  latest.New(cluster),
		Conns:    conntrack.NewTracker(),
		Metrics:  metrics.NewRecorder(host, cluster.ID),
		Forwards: forwards.NewRegistry(),
		Freezer:  freezer,
		Pause:    pause.NewSwitch(),
		K3sLog:   io.Discard,
		ESOLog:   io.Discard,
		AuditLog: io.Discard,
	}
	supervisor := New(cfg)
	return &keeperProcess{Supervisor: supervisor, proxy: proxy.New(&proxy.Config{
		Desired:   cfg.Desired.Load,
		Lifecycle: supervisor,
		Activity:  supervisor.Activity,
		Conns:     cfg.Conns,
		Metrics:   cfg.Metrics,
		Forwards:  cfg.Forwards,
	})}
}

// get sends a user's request, as the front does.
func (k *keeperProcess) get(ctx context.Context, target string) *httptest.ResponseRecorder {
	r := httptest.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	r.Header.Set(relay.CallerHeader, keeperlink.Caller{User: "user"}.Encode())
	response := httptest.NewRecorder()
	k.proxy.AuthProxy.NewServer().Handler.ServeHTTP(response, r)
	return response
}

func (k *keeperProcess) sleepFor(goal sleepGoal) error {
	if goal == yield {
		return k.Yield(k.alive)
	}
	return k.Sleep(k.alive, goal == stop)
}

// world is a host with one cluster, in a synctest bubble. It plays the provider, the front and the kernel to real
// keepers, on real files. Only startProcess, slots and reportViolation may be called outside the test's goroutine.
type world struct {
	fixtures
	t       require.TestingT
	host    state.Dir
	dir     state.ClusterDir
	cluster state.Cluster
	// generation counts the changes of the settings.
	generation int
	// offSince is when the cluster was last switched off.
	offSince time.Time
	// gone is true once the host no longer has the cluster.
	gone bool
	// keeper is the newest keeper, which may have exited.
	keeper  *keeperProcess
	clients sync.WaitGroup
	// disruptions counts the events that are allowed to fail open requests.
	disruptions atomic.Int64
	// disruptedRevisions holds the revisions whose k3s the test has crashed or hung.
	disruptedRevisions map[string]bool
	hasSwap            atomic.Bool

	mu        sync.Mutex
	processes []*fakeProcess
	// violations are the failures that other goroutines have seen.
	violations []error
}

func newWorld(t require.TestingT, f fixtures, power v1alpha1.Power) *world {
	folder, err := os.MkdirTemp(f.tempDir, "")
	require.NoError(t, err)
	host, err := state.Open(folder)
	require.NoError(t, err)

	w := &world{fixtures: f, t: t, host: host, disruptedRevisions: map[string]bool{}, offSince: time.Now()}
	w.cluster = state.Cluster{
		ID:          state.NewID(),
		Lifecycle:   state.Active,
		Release:     state.Release{Version: "v1.35.1+k3s1"},
		RestartedAt: "0: " + string(works),
		Power:       power,
		IdleTimeout: 20 * time.Second,
		Capacity:    state.Capacity{Awake: 1, Boots: 1, Rolls: 1, LightSleep: lightSleepTime},
	}
	w.dir = host.Cluster(w.cluster.ID)
	require.NoError(t, host.Create(&w.cluster, f.keys))
	require.NoError(t, os.WriteFile(w.dir.DatastoreFile(), f.datastore, 0o600))
	return w
}

// close ends what a failure has left running, and lets every timer fire.
func (w *world) close() {
	w.terminateAll()
	time.Sleep(time.Hour) // the bubble's clock
	os.RemoveAll(string(w.host))
}

func (w *world) terminateAll() {
	w.disruptions.Add(1)
	if w.keeper != nil {
		w.keeper.terminate()
	}
	for _, p := range w.slots() {
		p.exit()
	}
}

func (w *world) reportViolation(format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.violations = append(w.violations, fmt.Errorf(format, args...))
}

// slots returns the processes that no keeper has stopped, oldest first.
func (w *world) slots() []*fakeProcess {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(w.processes), func(p *fakeProcess) bool { return p.stopped.Load() })
}

// startProcess also checks the number of slots, because only a start can make it too high.
func (w *world) startProcess(config k3s.Config) (process, error) {
	switch others := w.slots(); {
	case len(others) > 1:
		w.reportViolation("a third slot is started")
	case len(others) == 1 && (!config.Standby || others[0].config.Name == config.Name):
		w.reportViolation("slot %s is started beside slot %s, but is no standby", config.Name, others[0].config.Name)
	}
	if behaviorOf(config.Cluster) == cannotStart {
		return nil, os.ErrPermission
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	p := startFakeProcess(config, len(w.processes)+1, w.certificate)
	w.processes = append(w.processes, p)
	return p, nil
}

func (w *world) hasKeeper() bool { return w.keeper != nil && w.keeper.alive.Err() == nil }

// ensureKeeper starts a keeper, unless one runs or the cluster is gone.
func (w *world) ensureKeeper() {
	if w.hasKeeper() || w.gone {
		return
	}
	cluster, err := w.dir.Load()
	require.NoError(w.t, err)
	k := newKeeperProcess(w.host, cluster, fakeFreezer{w})
	k.startProcess = w.startProcess
	ctx, terminate := context.WithCancel(context.Background())
	alive, exit := context.WithCancel(context.Background())
	k.terminate, k.alive = terminate, alive
	w.keeper = k

	go func() {
		defer exit()
		defer terminate()
		if err := k.Run(ctx); err != nil && !errors.Is(err, errFolderRemoved) {
			w.reportViolation("the keeper fails: %w", err)
		}
		if left := w.slots(); len(left) > 0 {
			w.reportViolation("the keeper exits without stopping %d slots", len(left))
		}
	}()
}

// advance lets time pass. It first starts a keeper for a cluster that should run, as the provider does.
func (w *world) advance(d time.Duration) {
	synctest.Wait()
	if !w.hasKeeper() && w.cluster.ShouldRun(w.keeperState()) {
		w.ensureKeeper()
	}
	time.Sleep(d) // the bubble's clock
	synctest.Wait()
}

func (w *world) keeperState() state.KeeperState {
	saved, err := w.dir.KeeperState()
	require.NoError(w.t, err)
	return saved
}

// status returns the zero value if no keeper runs.
func (w *world) status() keeperlink.Status {
	if !w.hasKeeper() {
		return keeperlink.Status{}
	}
	return w.keeper.status.Load()
}

// apply changes the cluster's file, and has the keeper reload it.
func (w *world) apply(change func(*state.Cluster)) {
	if w.gone {
		return
	}
	change(&w.cluster)
	require.NoError(w.t, w.dir.Save(&w.cluster))
	if w.hasKeeper() {
		cluster, err := w.dir.Load()
		require.NoError(w.t, err)
		w.keeper.cfg.Desired.Set(cluster)
	}
}

func (w *world) roll(b behavior) {
	w.generation++
	w.apply(func(c *state.Cluster) { c.RestartedAt = fmt.Sprintf("%d: %s", w.generation, b) })
}

func (w *world) setPower(power v1alpha1.Power) {
	if power == v1alpha1.PowerOff && w.cluster.Power != power {
		w.disruptions.Add(1)
		w.offSince = time.Now()
	}
	w.apply(func(c *state.Cluster) { c.Power = power })
}

// connect connects to the keeper, as the front does, and runs client in the background. It returns false if the
// cluster can have no keeper.
func (w *world) connect(client func(*keeperProcess)) bool {
	for w.ensureKeeper(); w.hasKeeper(); w.ensureKeeper() {
		k := w.keeper
		if done := k.cfg.Conns.Add(); done != nil {
			k.cfg.Conns.Touch()
			w.clients.Go(func() {
				defer done()
				client(k)
			})
			return true
		}
		<-k.alive.Done()
	}
	return false
}

// startRequest sends a request in the background. If a healthy slot takes it, it has to succeed through any rolls and
// sleeps.
func (w *world) startRequest(takes time.Duration) {
	synctest.Wait()
	disruptions := w.disruptions.Load()
	mustSucceed := isServing(w)
	w.connect(func(k *keeperProcess) {
		response := k.get(k.alive, "/work?takes="+takes.String())
		if response.Code != http.StatusOK && mustSucceed && w.disruptions.Load() == disruptions {
			w.reportViolation("a request fails with no crash to blame: %s", response.Body)
		}
	})
	synctest.Wait()
}

// startWatch opens a watch, which delays the end of a roll and keeps the cluster awake.
func (w *world) startWatch() {
	w.connect(func(k *keeperProcess) {
		ctx, cancel := context.WithTimeout(k.alive, 40*time.Second)
		defer cancel()
		k.get(ctx, "/work?watch=true&allowWatchBookmarks=true")
	})
}

// request sends a request, and waits for its status code.
func (w *world) request() int {
	code := make(chan int, 1)
	require.True(w.t, w.connect(func(k *keeperProcess) { code <- k.get(k.alive, "/work").Code }))
	w.clients.Wait()
	return <-code
}

func (w *world) requestSleep(goal sleepGoal) {
	if w.hasKeeper() {
		w.connect(func(k *keeperProcess) { _ = k.sleepFor(goal) }) // the keeper may refuse
	}
}

// disrupt crashes or hangs the oldest or the newest slot.
func (w *world) disrupt(newest bool, do func(*fakeProcess)) {
	slots := w.slots()
	if newest {
		slices.Reverse(slots)
	}
	if len(slots) > 0 {
		w.disruptions.Add(1)
		w.disruptedRevisions[slots[0].config.Cluster.Revision()] = true
		do(slots[0])
	}
}

func (w *world) stopKeeper() {
	if !w.hasKeeper() {
		return
	}
	w.disruptions.Add(1)
	w.keeper.terminate()
	select {
	case <-w.keeper.alive.Done():
	case <-time.After(exitTimeout):
		require.FailNow(w.t, "the keeper does not exit when it is told to")
	}
}

// killKeeper imitates SIGKILL. Goroutines cannot be killed, so it stops them, and then undoes what they have written
// on their way out.
func (w *world) killKeeper() {
	synctest.Wait()
	files := map[string][]byte{}
	for _, name := range state.KeeperFiles {
		path := filepath.Join(string(w.dir), name)
		files[path], _ = os.ReadFile(path) // nil stands for a missing file
	}
	w.terminateAll()
	w.stopKeeper()
	for path, content := range files {
		require.NoError(w.t, os.RemoveAll(path))
		if content != nil {
			require.NoError(w.t, os.WriteFile(path, content, 0o600))
		}
	}
}

// deleteCluster does what the Cluster's finalizer does.
func (w *world) deleteCluster() {
	w.apply(func(c *state.Cluster) { c.Lifecycle = state.Deleting })
	w.stopKeeper()
	w.removeFolder()
}

// removeFolder removes the cluster's folder without telling the keeper.
func (w *world) removeFolder() {
	w.disruptions.Add(1)
	synctest.Wait()
	require.NoError(w.t, w.host.Remove(w.cluster.ID))
	w.gone = true
}

func (w *world) moveAway() {
	w.disruptions.Add(1)
	w.apply(func(c *state.Cluster) { c.Lifecycle = state.Moving })
	w.gone = true
}
