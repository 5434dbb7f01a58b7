// Package snapshots reconciles Snapshots, and gives the other controllers what they need of snapshots. Start with
// reconcile.go, which lists the phases. Below this package, records holds each snapshot's record, snapshotdata its
// data, and deletedclusters reconciles the DeletedClusters.
//
// It has its own workers, so a store that is down or hangs holds up no cluster.
package snapshots

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"slipway.dev/slipway/pkg/internal/protocol/frontinfo"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots/deletedclusters"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots/records"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots/snapshotdata"
	"slipway.dev/slipway/pkg/provider/internal/fairness"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/queue"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

const (
	workers    = 16
	maxBackoff = 15 * time.Second
	// kcpTimeout bounds a step that only talks to kcp. A reconciliation has no deadline, because a copy can take long.
	kcpTimeout = time.Minute
)

// Config configures a Controller.
type Config struct {
	KCP      *kcpwatch.Watcher
	Hosts    hosts.Registry
	Policies *policies.Controller
	Dir      state.Dir
	Settings state.SnapshotSettings
	// Retention is how long a deleted cluster, a deleted vault, and the data that a restore replaces are kept. With
	// zero, they are not kept.
	Retention time.Duration
	// Changed is called when Scheduler.Condition has a new answer for a Cluster.
	Changed func(kcpwatch.Key)
	// Front is where clients export and import.
	Front frontinfo.Front
	// Versions returns the k3s versions in the catalog.
	Versions func() []string
}

// Controller reconciles every workspace's Snapshots. Its queue holds the keys of the Clusters that they name. A
// workspace's imported Snapshots share the key with no name. The exported fields are its API for the other controllers.
type Controller struct {
	Data      *snapshotdata.Store
	Sources   *Sources
	Scheduler *Scheduler
	Barriers  *Barriers
	Retention *Retention
	Undo      *Undo
	Deleted   *deletedclusters.Controller
	Recovery  *Recovery
	Transfers *Transfers

	reconciler *reconciler
}

// NewController returns a Controller that has registered with the host's informers.
func NewController(config Config) (*Controller, error) {
	data, err := snapshotdata.Open(config.Dir, config.Settings, config.KCP, config.Hosts)
	if err != nil {
		return nil, err
	}
	cache, q := &config.KCP.Cache, fairness.NewQueue(100*time.Millisecond, maxBackoff)
	retention := &Retention{period: config.Retention, data: data}
	c := &Controller{
		Data:      data,
		Sources:   &Sources{cache: cache, records: data.Records},
		Scheduler: &Scheduler{cache: cache, records: data.Records, dir: config.Dir, changed: config.Changed},
		Barriers:  &Barriers{records: data.Records, enqueue: q.Add, byKey: map[kcpwatch.Key]barrier{}},
		Retention: retention,
		Undo:      &Undo{cache: cache, data: data, retention: retention},
		Deleted:   deletedclusters.NewController(config.KCP, config.Hosts, data),
		Recovery:  &Recovery{cache: cache, data: data, dir: config.Dir},
	}
	c.Transfers = newTransfers(config, data, c.Sources)
	r := &reconciler{
		Config:    config,
		queue:     q,
		records:   data.Records,
		data:      data,
		barriers:  c.Barriers,
		scheduler: c.Scheduler,
		undo:      c.Undo,
	}
	c.reconciler = r
	data.Records.AddHandler(func(record *state.Snapshot) { q.Add(records.KeyOf(record)) })
	config.KCP.AddHandler(kcpwatch.Handler{ClusterChanged: q.Add, AllChanged: r.enqueueAll})
	config.Policies.Register(policies.Snapshots, r.snapshotHolders)
	config.Policies.Register(policies.Disk, r.diskHolders)
	return c, nil
}

// Run reconciles until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { c.Deleted.Run(ctx) })
	c.reconciler.enqueueAll()
	c.reconciler.queue.Run(ctx, workers, c.reconciler.work)
}

func (r *reconciler) work(ctx context.Context, key kcpwatch.Key) error {
	if !r.fairness.TryAcquire(key) {
		return queue.ErrSkipped
	}
	defer r.fairness.Release(key, r.queue.Add)
	err := r.reconcile(ctx, key)
	if reconcile.IsFailure(err) && ctx.Err() == nil {
		slog.Error("reconcile snapshots", r.KCP.LogAttr(key), "error", err)
	}
	return err
}

// enqueueAll queues each key that has a Snapshot, a schedule or a record.
func (r *reconciler) enqueueAll() {
	r.queue.AddAll(r.KCP.Cache.KeysWithSnapshots())
	for _, record := range r.records.All() {
		r.queue.Add(records.KeyOf(record))
	}
}
