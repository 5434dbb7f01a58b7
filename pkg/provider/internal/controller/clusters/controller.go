// Package clusters reconciles Clusters, and the Credentials that name them.
//
// Nothing here trusts an object's status. What the provider assigned is in the host's state,
// under the object's logical cluster and UID.
package clusters

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/k3s/catalog"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/protocol/peer"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots"
	"slipway.dev/slipway/pkg/provider/internal/controller/vaults"
	"slipway.dev/slipway/pkg/provider/internal/fairness"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/queue"
	"slipway.dev/slipway/pkg/provider/internal/trigger"
)

const (
	workers          = 64
	reconcileTimeout = time.Minute
	maxRetryPause    = 15 * time.Second
)

// Config configures a Controller.
type Config struct {
	KCP       *kcpwatch.Watcher
	Keepers   keeperlink.Client
	Catalog   *catalog.Catalog
	Names     *Names
	Vaults    *vaults.Controller
	Fleets    *nodepools.Controller
	Snapshots *snapshots.Controller
	Nodes     NodeRoutes
	Hosts     *hosts.Registry
	Policies  *policies.Controller
	// Identity is nil on a lone host, and Postgres is empty on one with no server.
	Identity *peer.Identity
	Postgres postgres.Server
	// Datastore is that of a Cluster that names none.
	Datastore v1alpha1.Datastore
	// CatalogChanged is called when CatalogStatus may have changed.
	CatalogChanged func()
	// The rest are the operator's settings of the same names.
	KubeconfigLifetime                 time.Duration
	AuditCaps                          v1alpha1.AuditRetention
	EgressAllow                        []netip.Prefix
	Limits                             state.Limits
	Capacity                           state.Capacity
	Spares, SleepingSpares, PauseAfter int
}

// Controller reconciles every workspace's Clusters.
type Controller struct {
	config  Config
	catalog atomic.Pointer[catalog.Catalog]
	eso     atomic.Pointer[ESO]
	queue   queue.Queue[kcpwatch.Key]
	records *records
	keepers *keepers
	spares  *spares
	updates *updates
	meter   *meter
	// cutoff is read once: only a restore writes it, and into an empty state folder.
	cutoff state.AccessCutoff

	turns       fairness.Limiter
	interrupter interrupter
	fetches     fetches
	failedMoves pauses[kcpwatch.Key]
	silentHosts pauses[string]
	// triedOrphans holds the ids of the deleted clusters of which this run has failed to take a last snapshot.
	triedOrphans sync.Map
}

// NewController returns a Controller that hears from config.KCP.
func NewController(config Config) (*Controller, error) {
	c := &Controller{
		config:  config,
		meter:   newMeter(),
		queue:   queue.New[kcpwatch.Key](20*time.Millisecond, maxRetryPause),
		records: newRecords(config.Keepers.Dir, config.Names, config.Postgres),
	}
	c.spares = &spares{Controller: c, nudge: trigger.New()}
	c.keepers = newKeepers(config.Keepers, func(key kcpwatch.Key) {
		if key == (kcpwatch.Key{}) { // it has no owner
			c.spares.changed()
		} else {
			c.queue.Add(key)
		}
	})
	c.updates = &updates{
		// Half, so that a tenant's own roll does not wait behind them all.
		file: config.Keepers.Dir.Path("channels.json"), atOnce: max(1, config.Capacity.Rolls/2), tolerated: config.PauseAfter,
		requeue: c.queue.Add, paused: c.catalogChanged,
	}
	if err := c.updates.load(); err != nil {
		return nil, err
	}
	var err error
	if c.cutoff, err = state.ReadOrZero[state.AccessCutoff](config.Keepers.Dir.AccessCutoffFile()); err != nil {
		return nil, err
	}
	c.updates.review(config.Catalog)
	c.catalog.Store(config.Catalog)
	c.eso.Store(&ESO{})
	config.KCP.AddHandler(kcpwatch.Handler{ClusterChanged: c.ClusterChanged, SecretChanged: c.secretChanged, WorkspaceChanged: c.WorkspaceChanged, AllChanged: c.queueAll})
	config.Policies.Register(policies.Clusters, c.counted)
	config.Policies.Register(policies.Awake, c.keepers.awake)
	return c, nil
}

// Run reconciles until ctx ends.
func (c *Controller) Run(ctx context.Context) error {
	defer c.keepers.close()
	defer c.fetches.close()
	defer c.queue.ShutDown()
	found, err := c.records.scan()
	if err != nil {
		return err
	}
	if err := keeperlink.ServeAnnouncements(ctx, c.records.dir, c.keepers.look, c.refuseWake); err != nil {
		return err
	}
	// Before kcp is heard from: it may be down.
	for _, record := range found {
		if record.Lifecycle == state.Spare {
			c.spares.add(record)
		} else {
			c.keepers.follow(record)
		}
	}
	var running sync.WaitGroup
	dropLeftovers := c.records.databases.sweep()
	running.Go(func() { dropLeftovers(ctx) })
	running.Go(func() { c.spares.run(ctx) })
	stop := c.queue.Start(ctx, workers, c.work)
	<-ctx.Done()
	stop()
	running.Wait()
	return nil
}

func (c *Controller) work(ctx context.Context, key kcpwatch.Key) {
	c.meter.working(1)
	defer c.meter.working(-1)
	if !c.turns.TryAcquire(key) {
		_, _, _ = c.begin(ctx, key) // only to revoke; its turn reports any failure
		return
	}
	defer c.turns.Release(key, c.queue.Add)
	attempt, cancel := context.WithTimeout(ctx, reconcileTimeout)
	defer cancel()
	err := c.reconcile(attempt, key)
	if err != nil && ctx.Err() == nil && !apierrors.IsConflict(err) && !isWaiting(err) && !errors.Is(err, context.Canceled) {
		slog.Error("reconcile", c.config.KCP.LogAttr(key), "error", err)
		c.meter.failures.Inc()
	}
	c.queue.RetryIfFailed(key, err)
}

// Versions returns the catalogue's k3s versions.
func (c *Controller) Versions() []string { return c.catalog.Load().VersionNames() }

// SetCatalog replaces the catalogue.
func (c *Controller) SetCatalog(next *catalog.Catalog) {
	c.catalog.Store(next)
	c.updates.review(next)
	c.spares.changed()
	c.catalogChanged()
}

func (c *Controller) catalogChanged() {
	c.config.CatalogChanged()
	c.WorkspaceChanged("")
}

// ClusterChanged queues a Cluster, and cuts its pass short if one of its Credentials has gone.
func (c *Controller) ClusterChanged(key kcpwatch.Key) {
	c.queue.Add(key)
	c.interrupter.check(key, c.config.KCP)
}

// secretChanged queues the Clusters that deliver a kubeconfig to a Secret.
func (c *Controller) secretChanged(in logicalcluster.Name, ref v1alpha1.SecretReference) {
	for _, cluster := range c.config.KCP.Cache.Clusters(in) {
		if cluster.KubeconfigSecret() == ref {
			c.queue.Add(kcpwatch.KeyOf(cluster))
		}
	}
	for _, credential := range c.config.KCP.Cache.Credentials(in) {
		if credential.Secret() == ref {
			c.queue.Add(kcpwatch.ClusterOf(credential))
		}
	}
}

// WorkspaceChanged queues the Clusters of a workspace, or of all when that is empty.
func (c *Controller) WorkspaceChanged(in logicalcluster.Name) {
	for _, cluster := range c.config.KCP.Cache.Clusters(in) {
		c.queue.Add(kcpwatch.KeyOf(cluster))
	}
	for _, credential := range c.config.KCP.Cache.Credentials(in) {
		c.queue.Add(kcpwatch.ClusterOf(credential))
	}
}

// queueAll also queues the names that have no Cluster, but a record, a Placement or nodes.
func (c *Controller) queueAll() {
	c.WorkspaceChanged("")
	for _, key := range slices.Concat(c.records.keys(), c.config.KCP.Cache.KeysWithNodes()) {
		c.queue.Add(key)
	}
	for _, placed := range c.config.Hosts.Placements() {
		c.queue.Add(hosts.KeyOf(placed))
	}
}
