// Package snapshots takes, stores, schedules and deletes snapshots, and keeps what a deletion leaves.
//
// It has workers of its own, so a store that is away or hangs holds up no cluster. A snapshot is written
// to the state folder first, so that its moment does not depend on the store.
package snapshots

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/filestore"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/fairness"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/queue"
)

const (
	workers = 16
	// copiesAtOnce bounds what reads or writes a whole snapshot on the host's own disk.
	copiesAtOnce = 4
	// kcpTimeout bounds a request to kcp, and transferTimeout one to a store.
	kcpTimeout      = time.Minute
	transferTimeout = time.Hour
	maxRetryPause   = 15 * time.Second
)

// errWaiting asks for another try, with back-off, and is not logged.
var errWaiting = errors.New("waiting")

// Config configures a Controller.
type Config struct {
	KCP      *kcpwatch.Watcher
	Hosts    hosts.Registry
	Policies *policies.Controller
	Dir      state.Dir
	Settings state.SnapshotSettings
	// Retention is how long a deleted cluster, a deleted vault, and what a restore replaces are kept. Zero is
	// not at all.
	Retention time.Duration
	// Changed hears that Schedule may answer otherwise for a cluster.
	Changed func(kcpwatch.Key)
}

// Controller reconciles every workspace's Snapshots, by the name of their Cluster.
type Controller struct {
	// Barriers and Deleted are for the controller of Clusters.
	Barriers *Barriers
	Deleted  *DeletedClusters

	config  Config
	queue   queue.Queue[kcpwatch.Key]
	turns   fairness.Limiter
	ledger  *ledger
	copying chan struct{}
	// schedules holds a schedule for each kcpwatch.Key that has one.
	schedules sync.Map
}

// NewController returns a Controller that hears from config.KCP.
func NewController(config Config) (*Controller, error) {
	c := &Controller{
		config: config, ledger: loadLedger(config.Dir), copying: make(chan struct{}, copiesAtOnce),
		queue: queue.New[kcpwatch.Key](100*time.Millisecond, maxRetryPause),
	}
	if err := errors.Join(c.ensureKey(), c.local().Sweep()); err != nil {
		return nil, err
	}
	c.Barriers = &Barriers{ledger: c.ledger, enqueue: c.queue.Add}
	c.Deleted = newDeletedClusters(c)
	config.KCP.AddHandler(kcpwatch.Handler{ClusterChanged: c.queue.Add, AllChanged: c.queueAll})
	config.Policies.Register(policies.Snapshots, c.counted)
	if config.Hosts.MultiHost() {
		c.ledger.host, c.ledger.shared = config.Hosts.Name(), hosts.SharedRecords[state.Snapshot](config.Hosts, "snapshot", c.hear)
	}
	return c, nil
}

func (c *Controller) local() filestore.Folder {
	return filestore.Folder(c.config.Dir.Snapshots().Dir())
}

// Run reconciles until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	stop := c.queue.Start(ctx, workers, c.work)
	defer stop()
	c.queueAll()
	c.Deleted.run(ctx)
}

func (c *Controller) work(ctx context.Context, key kcpwatch.Key) {
	if !c.turns.TryAcquire(key) {
		return
	}
	defer c.turns.Release(key, c.queue.Add)
	err := c.reconcile(ctx, key)
	if err != nil && ctx.Err() == nil && !apierrors.IsConflict(err) && !errors.Is(err, errWaiting) {
		slog.Error("reconcile snapshots", c.config.KCP.LogAttr(key), "error", err)
	}
	c.queue.RetryIfFailed(key, err)
}

// queueAll queues each name that has a Snapshot, a schedule or a record.
func (c *Controller) queueAll() {
	for _, key := range c.config.KCP.Cache.KeysWithSnapshots() {
		c.queue.Add(key)
	}
	for _, record := range c.ledger.all() {
		c.queue.Add(keyOf(record))
	}
}
