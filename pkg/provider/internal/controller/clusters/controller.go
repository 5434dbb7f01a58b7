// Package clusters reconciles Clusters, with the Credentials and JoinTokens that name them. Start with reconcile.go,
// which lists the phases. The packages below this one each do one of the larger phases.
//
// Nothing here trusts an object's status, which a tenant can write. What the provider has assigned to a cluster is in
// its record on the host's disk, under the Cluster's logical cluster and UID.
package clusters

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/k3s/catalog"
	"slipway.dev/slipway/pkg/internal/process/semaphores"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/credentials"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/diskusage"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/keepers"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/placement"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/restore"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/rollout"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/spares"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/teardown"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots"
	"slipway.dev/slipway/pkg/provider/internal/fairness"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/queue"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

const (
	workers          = 64
	reconcileTimeout = time.Minute
	maxBackoff       = 15 * time.Second
)

// Vaults gives clusters their logins to the vault server.
type Vaults interface {
	teardown.Vaults
	// Grant returns the digest of a cluster's login.
	Grant(cluster *state.Cluster) (grant string, listed bool)
	// RequestLogin returns nil if a cluster's login matches its record. Otherwise it requests a repair of the login,
	// and returns an error.
	RequestLogin(cluster *state.Cluster) error
}

// NodePools gives clusters their machines.
type NodePools interface {
	// Classes returns the node classes, as users see them.
	Classes() []v1alpha1.CatalogNodeClass
	// Observe passes on a cluster's state. The zero View means that this host does not run it with nodes.
	Observe(key kcpwatch.Key, view nodepools.View)
	// RemainingMachine returns a machine that a deleted Cluster still has, or nil.
	RemainingMachine(cluster *v1alpha1.Cluster) *state.Machine
}

// Config configures a Controller.
type Config struct {
	// Host must have every field set except Keepers and Policies, which NewController sets.
	Host      *scope.Host
	Queue     Queue
	Keepers   keepers.Client
	Peers     placement.PeerDialer
	Policies  *policies.Controller
	Snapshots *snapshots.Controller
	Vaults    Vaults
	NodePools NodePools
	// These are the operator's settings.
	Spares     spares.Size
	PauseAfter int
}

// Controller reconciles every workspace's Clusters.
type Controller struct {
	host       *scope.Host
	queue      Queue
	reconciler *reconciler
	diskUsage  *diskusage.Meter
	// reconcileLimiter limits a workspace's reconciliations.
	reconcileLimiter fairness.Limiter
	// workerLimiter limits all of its workers, which includes those that only revoke.
	workerLimiter fairness.Limiter
}

// NewController returns a Controller that has registered with the host's informers.
func NewController(config Config) (*Controller, error) {
	host, q := config.Host, config.Queue
	host.Policies = config.Policies
	r := &reconciler{
		Config:      config,
		spares:      spares.NewPool(host, config.Spares),
		teardown:    &teardown.Teardown{Host: host, Vaults: config.Vaults, Snapshots: config.Snapshots.Retention},
		interrupter: &credentials.Interrupter{Cache: &host.KCP.Cache},
		metrics:     newMetrics(),
	}
	r.placer = placement.New(placement.Config{
		Host: host, Teardown: r.teardown, Peers: config.Peers, InstallationKey: config.Snapshots.Data.Key,
	})
	r.restorer = restore.New(config.Snapshots, r.placer, q.Add)
	var err error
	if r.rollout, err = rollout.New(host, q.Add, config.Snapshots.Scheduler, config.PauseAfter); err != nil {
		return nil, err
	}
	host.Keepers = keepers.NewManager(host.Store.Dir, config.Keepers, func(key kcpwatch.Key) {
		if key.Name == "" {
			r.spares.Enqueue()
		} else {
			q.Add(key)
		}
	})

	c := &Controller{host: host, queue: q, reconciler: r}
	c.diskUsage = &diskusage.Meter{
		Store: host.Store, Status: host.Keepers.Status, Changed: config.Policies.RequestRecount,
	}
	c.workerLimiter.Limit = 2 * fairness.WorkersPerWorkspace
	host.KCP.AddHandler(kcpwatch.Handler{
		ClusterChanged: func(key kcpwatch.Key) {
			q.Add(key)
			r.interrupter.Check(key)
		},
		SecretChanged:    q.addSecretOwners,
		WorkspaceChanged: q.AddWorkspace,
		TemplateChanged:  r.spares.ForgetTemplate,
		AllChanged:       c.enqueueAll,
	})
	config.Policies.Register(policies.Clusters, r.placer.Holders)
	config.Policies.Register(policies.Clusters, r.spares.Holders)
	config.Policies.Register(policies.Awake, host.Keepers.Awake)
	config.Policies.Register(policies.Credentials, credentials.Holders(host.Store))
	config.Policies.Register(policies.Disk, c.diskUsage.Holders)
	return c, nil
}

// Run reconciles until ctx ends. It leaves the keepers running.
func (c *Controller) Run(ctx context.Context) error {
	host, r := c.host, c.reconciler
	defer host.Keepers.Close()
	defer r.restorer.Close()
	defer c.queue.ShutDown()
	records, err := host.Store.Scan()
	if err != nil {
		return err
	}
	// Keepers are adopted without waiting for kcp, which may be down.
	for _, record := range records {
		if record.IsSpare() {
			r.spares.Adopt(record)
		} else {
			host.Keepers.Track(record)
		}
	}
	var running sync.WaitGroup
	defer running.Wait()
	leftovers := host.Store.Databases.RemoveFinishedMarkers()
	running.Go(func() { host.Store.Databases.DropLeftovers(ctx, leftovers) })
	running.Go(func() { host.Keepers.CheckSleeping(ctx) })
	running.Go(func() { c.diskUsage.Run(ctx) })
	running.Go(func() { r.spares.Run(ctx) })
	c.queue.Run(ctx, workers, c.work)
	return nil
}

func (c *Controller) work(ctx context.Context, key kcpwatch.Key) error {
	r := c.reconciler
	defer r.metrics.workerBusy()()
	if !c.workerLimiter.TryAcquire(key) { // even a revocation can wait long, for a keeper that hangs
		return queue.ErrSkipped
	}
	defer c.workerLimiter.Release(key, c.queue.Add)
	ctx = semaphores.WithWorkspace(ctx, key.LogicalCluster.String())
	if !c.reconcileLimiter.TryAcquire(key) {
		// The workspace is using all of its workers, but a revocation must not wait for one. The limiter requeues the
		// key later, and that reconciliation reports any failure.
		_ = r.loadAndRevoke(ctx, r.newScope(key))
		return queue.ErrSkipped
	}
	defer c.reconcileLimiter.Release(key, c.queue.Add)
	attempt, cancel := context.WithTimeout(ctx, reconcileTimeout)
	defer cancel()
	err := r.reconcile(attempt, key)
	if reconcile.IsFailure(err) && ctx.Err() == nil {
		slog.Error("reconcile", c.host.KCP.LogAttr(key), "error", err)
		r.metrics.failures.Inc()
	}
	return err
}

// enqueueAll queues every Cluster, and also the keys that have no Cluster but do have a record, a Placement or nodes.
func (c *Controller) enqueueAll() {
	c.queue.AddWorkspace("")
	c.queue.AddAll(slices.Concat(c.host.Store.Keys(), c.host.KCP.Cache.KeysWithNodes(), c.reconciler.placer.Keys()))
}

// MayWake answers a keeper that asks whether its cluster may wake. The error is a Policy's refusal.
func (c *Controller) MayWake(id state.ID) error {
	record, err := c.host.Store.Dir.Cluster(id).Load()
	if err != nil {
		return nil // The keeper reports a record that cannot be read.
	}
	defer c.queue.Add(kcpwatch.KeyOfOwner(record.Owner))
	return c.reconciler.reserveWake(record)
}

// MayUseDisk answers a keeper that asks whether its cluster may store images. The error is the refusal of maxDiskMB.
func (c *Controller) MayUseDisk(id state.ID) error {
	record, err := c.host.Store.Dir.Cluster(id).Load()
	if err != nil {
		return nil // The keeper reports a record that cannot be read.
	}
	ctx, cancel := context.WithTimeout(context.Background(), wakeGracePeriod/2)
	defer cancel()
	if err := c.host.Policies.CheckDisk(ctx, kcpwatch.KeyOfOwner(record.Owner)); policies.IsRefusal(err) {
		return err
	}
	return nil
}

// SetESO replaces the host's External Secrets.
func (c *Controller) SetESO(eso scope.ESO) {
	c.host.ESO.Store(&eso)
	c.reconciler.spares.Enqueue()
	c.queue.AddWorkspace("")
}

// SetCatalog replaces the catalog of k3s versions.
func (c *Controller) SetCatalog(versions *catalog.Catalog) {
	c.host.Catalog.Store(versions)
	c.reconciler.rollout.Failures.Prune()
	c.reconciler.spares.Enqueue()
	c.host.KCP.EnqueueAll()
}

// CatalogStatus returns the catalog as users see it.
func (c *Controller) CatalogStatus() v1alpha1.CatalogStatus {
	versions := c.host.Catalog.Load()
	status := v1alpha1.CatalogStatus{Versions: versions.VersionNames(), NodeClasses: c.reconciler.NodePools.Classes()}
	for _, channel := range versions.Channels {
		shown := v1alpha1.CatalogChannel{Name: channel.Name, Version: channel.Version}
		if err := c.reconciler.rollout.Failures.CheckPaused(channel.Name); err != nil {
			shown.Paused = err.Error()
		}
		status.Channels = append(status.Channels, shown)
	}
	return status
}
