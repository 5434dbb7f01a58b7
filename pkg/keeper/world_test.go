package keeper

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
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

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

// stopPatience is how long a keeper may take to end: a sleep that has begun goes first.
const stopPatience = sleepDrain + time.Second

// materials are what is too slow to make for each world.
type materials struct {
	keys        *state.Keys
	certificate tls.Certificate
	// datastore has been bootstrapped, which a fakeProcess does not do.
	datastore []byte
	// scratch holds the worlds' folders.
	scratch string
}

func newMaterials(t *testing.T) (m materials) {
	var err error
	m.keys, err = state.NewKeys(state.NewID())
	require.NoError(t, err)
	m.certificate, err = m.keys.ServerCA.IssueTLS(pki.Leaf{Name: "k3s", Hosts: []string{"localhost"}})
	require.NoError(t, err)
	// On a busy disk, fsync would take ten times as long as all the rest.
	if m.scratch, err = os.MkdirTemp("/dev/shm", "slipway-test-"); err != nil { //nolint:usetesting // t.TempDir is on the disk
		m.scratch = t.TempDir()
	}
	t.Cleanup(func() { os.RemoveAll(m.scratch) })
	path := filepath.Join(m.scratch, "state.db")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	require.NoError(t, datastore.Replace(t.Context(), datastore.File(path), func(string) bool { return false }, func(put func(datastore.Entry) error) error {
		return put(datastore.Entry{Key: "/bootstrap/key", Value: []byte("value")})
	}))
	m.datastore, err = os.ReadFile(path)
	require.NoError(t, err)
	return m
}

// world is a host with one cluster, in a synctest bubble. It plays the provider, the front and the kernel to
// real keepers, on real files. All but startProcess is for the test's own goroutine.
type world struct {
	materials
	t       require.TestingT
	host    state.Dir
	dir     state.ClusterDir
	cluster state.Cluster
	// changes counts the settings, and offSince is when the cluster was last switched off.
	changes  int
	offSince time.Time
	// gone is true once the host no longer has the cluster.
	gone bool
	// last is the newest keeper, which may have ended.
	last    *keeperRun
	clients sync.WaitGroup
	// upsets counts what may fail the requests under way. spoiled holds the revisions whose k3s was harmed.
	upsets  atomic.Int64
	spoiled map[string]bool

	mu        sync.Mutex
	processes []*fakeProcess
	// faults are what other goroutines have seen go wrong.
	faults []error
}

// keeperRun is a keeper's process. life ends with it, and so do its clients' connections.
type keeperRun struct {
	*keeper
	terminate context.CancelFunc
	life      context.Context
}

func newWorld(t require.TestingT, m materials, power v1alpha1.Power) *world {
	folder, err := os.MkdirTemp(m.scratch, "")
	require.NoError(t, err)
	host, err := state.Open(folder)
	require.NoError(t, err)
	w := &world{materials: m, t: t, host: host, spoiled: map[string]bool{}, offSince: time.Now(), cluster: state.Cluster{
		ID: state.NewID(), Lifecycle: state.Active, Release: state.Release{Version: "v1.35.1+k3s1"}, RestartedAt: "0: " + string(works),
		Power: power, IdleTimeout: 20 * time.Second, Capacity: state.Capacity{Awake: 1, Boots: 1, Rolls: 1},
	}}
	w.dir = host.Cluster(w.cluster.ID)
	require.NoError(t, host.Create(&w.cluster, m.keys))
	require.NoError(t, os.WriteFile(w.dir.DatastoreFile(), m.datastore, 0o600))
	return w
}

// close ends what a failure has left running, and gives each timer the time to fire.
func (w *world) close() {
	w.endAll()
	time.Sleep(time.Hour) // the bubble's clock
	os.RemoveAll(string(w.host))
}

func (w *world) endAll() {
	w.upsets.Add(1)
	if w.last != nil {
		w.last.terminate()
	}
	for _, p := range w.slots() {
		p.end()
	}
}

func (w *world) fault(format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.faults = append(w.faults, fmt.Errorf(format, args...))
}

// slots returns the processes that no keeper has stopped, oldest first.
func (w *world) slots() []*fakeProcess {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(w.processes), func(p *fakeProcess) bool { return p.stopped.Load() })
}

// startProcess checks the slots at the only moment when there can come to be too many.
func (w *world) startProcess(config k3s.Config) (process, error) {
	if others := w.slots(); len(others) > 1 {
		w.fault("a third slot is started")
	} else if len(others) == 1 && (!config.Standby || others[0].config.Dir == config.Dir) {
		w.fault("slot %s is started beside slot %s, and not as its standby", config.Name, others[0].config.Name)
	}
	if fateOf(config.Cluster.RestartedAt) == cannotStart {
		return nil, os.ErrPermission
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	p := startFakeProcess(config, len(w.processes)+1, w.certificate)
	w.processes = append(w.processes, p)
	return p, nil
}

func (w *world) hasKeeper() bool { return w.last != nil && w.last.life.Err() == nil }

// launch starts a keeper, unless there is one or may be none.
func (w *world) launch() {
	if w.hasKeeper() || w.gone {
		return
	}
	k := newKeeper(w.host, w.cluster.ID)
	require.NoError(w.t, k.reload())
	s := newSupervisor(k, nil)
	s.startProcess = w.startProcess
	ctx, terminate := context.WithCancel(context.Background())
	life, exit := context.WithCancel(context.Background())
	w.last = &keeperRun{k, terminate, life}
	go func() {
		defer exit()
		defer terminate()
		if err := s.run(ctx); err != nil && !errors.Is(err, errForgotten) {
			w.fault("the keeper fails: %w", err)
		}
		if left := w.slots(); len(left) > 0 {
			w.fault("the keeper ends without stopping %d slots", len(left))
		}
	}()
}

// pass lets time go by, once the provider has started a keeper for a cluster that should run.
func (w *world) pass(d time.Duration) {
	if synctest.Wait(); !w.hasKeeper() && w.cluster.ShouldRun(w.standing()) {
		w.launch()
	}
	time.Sleep(d) // the bubble's clock
	synctest.Wait()
}

func (w *world) standing() state.KeeperState {
	standing, err := w.dir.KeeperState()
	require.NoError(w.t, err)
	return standing
}

// apply changes the cluster's file.
func (w *world) apply(change func(*state.Cluster)) {
	if w.gone {
		return
	}
	change(&w.cluster)
	require.NoError(w.t, w.dir.Save(&w.cluster))
	if w.hasKeeper() {
		require.NoError(w.t, w.last.reload())
	}
}

func (w *world) roll(f fate) {
	w.changes++
	w.apply(func(c *state.Cluster) { c.RestartedAt = fmt.Sprintf("%d: %s", w.changes, f) })
}

func (w *world) setPower(power v1alpha1.Power) {
	if power == v1alpha1.PowerOff && w.cluster.Power != power {
		w.upsets.Add(1)
		w.offSince = time.Now()
	}
	w.apply(func(c *state.Cluster) { c.Power = power })
}

// visit connects to the keeper, as the front does, and runs do beside the test. It reports whether there was one.
func (w *world) visit(do func(context.Context, *keeper)) bool {
	for w.launch(); w.hasKeeper(); w.launch() {
		run := w.last
		if leave := run.visitors.enter(); leave != nil {
			run.visitors.touch()
			w.clients.Go(func() { defer leave(); do(run.life, run.keeper) })
			return true
		}
		<-run.life.Done()
	}
	return false
}

func get(ctx context.Context, k *keeper, target string) *httptest.ResponseRecorder {
	answer := httptest.NewRecorder()
	k.handle(answer, httptest.NewRequestWithContext(ctx, http.MethodGet, target, nil), keeperlink.Caller{User: "user"})
	return answer
}

// request sends one that has to succeed if a sound slot takes it, through whatever rolls and sleeps.
func (w *world) request(takes time.Duration) {
	synctest.Wait()
	upsets, owed := w.upsets.Load(), w.isServing()
	w.visit(func(ctx context.Context, k *keeper) {
		if answer := get(ctx, k, "/work?takes="+takes.String()); answer.Code != http.StatusOK && owed && w.upsets.Load() == upsets {
			w.fault("a request fails with no crash to blame: %s", answer.Body)
		}
	})
	synctest.Wait()
}

func (w *world) isServing() bool {
	if !w.hasKeeper() || w.gone {
		return false
	}
	now, _ := w.last.route.Get()
	return now.upstream != nil && !slices.ContainsFunc(w.slots(), func(p *fakeProcess) bool {
		return !p.sound() && fateOf(p.config.Cluster.RestartedAt) == works
	})
}

// watch holds up a roll's end, and keeps the cluster awake.
func (w *world) watch() {
	w.visit(func(ctx context.Context, k *keeper) {
		ctx, cancel := context.WithTimeout(ctx, 40*time.Second)
		defer cancel()
		get(ctx, k, "/work?watch=true&allowWatchBookmarks=true")
	})
}

// answer waits for the status code of a request.
func (w *world) answer() (code int) {
	require.True(w.t, w.visit(func(ctx context.Context, k *keeper) { code = get(ctx, k, "/work").Code }))
	w.clients.Wait()
	return code
}

func (w *world) askToSleep(onlyIfIdle bool) {
	if w.hasKeeper() {
		w.visit(func(ctx context.Context, k *keeper) { _ = k.askToSleep(ctx, onlyIfIdle) }) // it may refuse
	}
}

// harm does something to the oldest or the newest slot.
func (w *world) harm(newest bool, do func(*fakeProcess)) {
	slots := w.slots()
	if newest {
		slices.Reverse(slots)
	}
	if len(slots) > 0 {
		w.upsets.Add(1)
		w.spoiled[slots[0].config.Cluster.Revision()] = true
		do(slots[0])
	}
}

func (w *world) stopKeeper() {
	if !w.hasKeeper() {
		return
	}
	w.upsets.Add(1)
	w.last.terminate()
	select {
	case <-w.last.life.Done():
	case <-time.After(stopPatience):
		require.FailNow(w.t, "the keeper does not end when it is told to")
	}
}

// killKeeper cannot kill goroutines. So it ends them, and undoes what they have written on their way out.
func (w *world) killKeeper() {
	synctest.Wait()
	files := map[string][]byte{}
	for _, name := range state.KeeperFiles {
		path := filepath.Join(string(w.dir), name)
		files[path], _ = os.ReadFile(path) // nil is a missing one
	}
	w.endAll()
	w.stopKeeper()
	for path, content := range files {
		if require.NoError(w.t, os.RemoveAll(path)); content != nil {
			require.NoError(w.t, os.WriteFile(path, content, 0o600))
		}
	}
}

// remove does what the Cluster's finalizer does.
func (w *world) remove() {
	w.apply(func(c *state.Cluster) { c.Lifecycle = state.Deleting })
	w.stopKeeper()
	w.forget()
}

// forget removes the cluster's folder, and tells no keeper.
func (w *world) forget() {
	w.upsets.Add(1)
	synctest.Wait()
	require.NoError(w.t, w.host.Remove(w.cluster.ID))
	w.gone = true
}

func (w *world) moveAway() {
	w.upsets.Add(1)
	w.apply(func(c *state.Cluster) { c.Lifecycle = state.Moving })
	w.gone = true
}
