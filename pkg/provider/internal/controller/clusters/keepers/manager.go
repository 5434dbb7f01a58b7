// Package keepers keeps a keeper running for each cluster of the host that should run, and caches what each reports.
package keepers

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"

	"slipway.dev/slipway/pkg/internal/health/startcheck"
	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/process/trigger"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// Timeout bounds a request to a keeper, and the wait for one to stop.
const Timeout = 30 * time.Second

// Client reaches the keepers. keeperlink.Client implements and documents it.
type Client interface {
	Watch(ctx context.Context, id state.ID, start bool, report func(keeperlink.Status)) error
	Reload(ctx context.Context, id state.ID) error
	Wake(ctx context.Context, id state.ID) error
	Sleep(ctx context.Context, id state.ID, op keeperlink.Op) error
	Stop(ctx context.Context, id state.ID) (proclock.Lock, error)
}

// Manager watches the keepers of the clusters that it is told to track.
type Manager struct {
	Client  Client
	dir     state.Dir
	monitor *startcheck.Monitor
	// onChange gets the key of a cluster whose status may have changed. A spare's key has no name.
	onChange func(kcpwatch.Key)

	// reloaded has the ids whose keepers are known to have applied their records. It starts empty, because an earlier
	// provider may have been killed between saving a revocation and telling the keeper.
	reloaded sync.Map

	mu      sync.Mutex
	watches map[state.ID]*watch
	running sync.WaitGroup
}

// watch is one tracked cluster.
type watch struct {
	id  state.ID
	key kcpwatch.Key
	// uid is the Cluster's. A prepared spare has its id here, and an empty spare nothing.
	uid    string
	cancel context.CancelFunc
	// recheck makes runWatch look again at a cluster that has no keeper.
	recheck trigger.Trigger
	// status is nil until the first report.
	status atomic.Pointer[keeperlink.Status]
}

// NewManager returns a Manager that tracks nothing yet.
func NewManager(dir state.Dir, client Client, onChange func(kcpwatch.Key)) *Manager {
	return &Manager{
		Client:   client,
		dir:      dir,
		monitor:  startcheck.NewMonitor(dir),
		onChange: onChange,
		watches:  map[state.ID]*watch{},
	}
}

// Track adopts or starts the keeper of an active or spare cluster, unless it is tracked already.
func (m *Manager) Track(record *state.Cluster) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.watches[record.ID] != nil || (record.Lifecycle != state.Active && !record.IsSpare()) {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	w := &watch{
		id:      record.ID,
		key:     kcpwatch.KeyOfOwner(record.Owner),
		uid:     record.Owner.UID,
		cancel:  cancel,
		recheck: trigger.New(),
	}
	if record.Lifecycle == state.Prepared {
		w.uid = string(record.ID)
	}
	m.watches[w.id] = w
	m.running.Go(func() { m.runWatch(ctx, w) })
}

// Untrack stops watching a cluster, and leaves its keeper running.
func (m *Manager) Untrack(id state.ID) {
	m.MarkStale(id)
	m.monitor.Forget(id)
	m.mu.Lock()
	defer m.mu.Unlock()
	if w := m.watches[id]; w != nil {
		w.cancel()
		delete(m.watches, id)
	}
}

// Close ends every watch, and leaves the keepers running.
func (m *Manager) Close() {
	for _, w := range m.list() {
		w.cancel()
	}
	m.running.Wait()
}

func (m *Manager) get(id state.ID) *watch {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.watches[id]
}

func (m *Manager) list() []*watch {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.watches))
}

// Status returns a tracked cluster's last status, or nil if there is none yet.
func (m *Manager) Status(id state.ID) *keeperlink.Status {
	if w := m.get(id); w != nil {
		return w.status.Load()
	}
	return nil
}

// Awake returns the clusters that count as awake for a Policy, by their Clusters' UIDs.
func (m *Manager) Awake(logicalcluster.Name) map[string]policies.Holder {
	awake := map[string]policies.Holder{}
	for _, w := range m.list() {
		if status := w.status.Load(); w.uid != "" && status != nil && status.CountsAsAwake {
			awake[w.uid] = policies.Holder{LogicalCluster: w.key.LogicalCluster}
		}
	}
	return awake
}

// YieldOneFrozen has the longest idle of those clusters that are frozen give up its permit, and reports whether one
// has. It passes over spares.
func (m *Manager) YieldOneFrozen(ctx context.Context, among []state.ID) bool {
	var (
		oldest    state.ID
		idleSince = time.Now()
	)
	for _, id := range among {
		status := m.Status(id)
		if status != nil && status.Frozen && status.IdleSince.After(keeperlink.SpareIdleSince) &&
			status.IdleSince.Before(idleSince) {
			oldest, idleSince = id, status.IdleSince
		}
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	return oldest != "" && m.Client.Sleep(ctx, oldest, keeperlink.OpYield) == nil
}

// Recheck refreshes the status of a cluster that had no keeper. It is called when a keeper has started, or the
// cluster's record has changed.
func (m *Manager) Recheck(id state.ID) {
	if w := m.get(id); w != nil {
		w.recheck.Fire()
	}
}

// MarkStale is called before a cluster's record changes, so that the next EnsureReloaded tells the keeper.
func (m *Manager) MarkStale(id state.ID) { m.reloaded.Delete(id) }

// EnsureReloaded returns once a keeper has applied its cluster's record. A keeper that does not answer is restarted, so
// that a revoked credential cannot go on working.
func (m *Manager) EnsureReloaded(ctx context.Context, id state.ID) error {
	if _, reloaded := m.reloaded.Load(id); reloaded {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), Timeout)
	defer cancel()
	if err := m.Client.Reload(ctx, id); err != nil {
		slog.Error("stopping a keeper that does not reload", m.dir.LogAttr(id), "error", err)
		if err := m.Restart(ctx, id); err != nil {
			return err
		}
	}
	m.reloaded.Store(id, nil)
	m.Recheck(id)
	return nil
}

// Restart stops a keeper. Another is started if its cluster is tracked and should run.
func (m *Manager) Restart(ctx context.Context, id state.ID) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), Timeout)
	defer cancel()
	lock, err := m.Client.Stop(ctx, id)
	if err != nil {
		return err
	}
	return lock.Close()
}

// Stop untracks a cluster and stops its keeper. None can start until the lock is closed.
func (m *Manager) Stop(ctx context.Context, id state.ID) (proclock.Lock, error) {
	m.Untrack(id)
	return m.Client.Stop(ctx, id)
}

// AwaitExit returns when a cluster has no keeper, or ctx ends.
func (m *Manager) AwaitExit(ctx context.Context, id state.ID) {
	_ = m.Client.Watch(ctx, id, false, func(keeperlink.Status) {}) // every way in which it ends is an error
}
